// The .NET part of jits/polyglot.py.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

static unsafe class Polyglot
{
    static object thread;

    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Length(string text) => text.Length;

    [UnmanagedCallersOnly]
    static void Relay(delegate* unmanaged<void> onward)
    {
        try { Length(null); } catch (NullReferenceException) { }
        // A thread has no object until someone asks for it.
        thread = System.Threading.Thread.CurrentThread;
        onward(); // onward
        GC.KeepAlive(thread);
    }

    static void Main() { }
}
