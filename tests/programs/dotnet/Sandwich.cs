// Managed code calls native code, which calls back. It says "ready", then its own stack on one
// line, and waits in `sandwich_wait` for a line of input. The argument is the path of the library.
using System;
using System.Diagnostics;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Deli;

static unsafe class Sandwich
{
    [DllImport("sandwich")]
    static extern int sandwich_call(delegate* unmanaged<int, int> callback, int value);

    [DllImport("sandwich")]
    static extern int sandwich_wait();

    static void Main(string[] arguments)
    {
        NativeLibrary.SetDllImportResolver(
            typeof(Sandwich).Assembly, (_, _, _) => NativeLibrary.Load(arguments[0]));
        Console.WriteLine(Outer(20)); // main
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Outer(int value)
    {
        return sandwich_call(&Callback, value) + 1; // outer
    }

    [UnmanagedCallersOnly]
    static int Callback(int value)
    {
        return Inner(value) + 1; // callback
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Inner(int value)
    {
        var frames = new StackTrace(true).GetFrames().Select(Describe);
        Console.WriteLine("ready\n" + string.Join(" ", frames));
        return sandwich_wait() + value; // inner
    }

    // NAME,TOKEN,IL OFFSET,LINE
    static string Describe(StackFrame frame)
    {
        var method = frame.GetMethod();
        return $"{method.DeclaringType}.{method.Name},{method.MetadataToken},"
            + $"{frame.GetILOffset()},{frame.GetFileLineNumber()}";
    }
}
