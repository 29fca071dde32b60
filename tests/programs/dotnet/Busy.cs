// Two threads that do a bit of everything for ever, under one that keeps collecting. Each worker's
// stack always has Work under Run. The argument is the path of libtour.so.
using System;
using System.Collections.Generic;
using System.Linq;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Threading;

interface IShape { int Sides(); }
class Triangle : IShape { public int Sides() => 3; }
class Square : IShape { public int Sides() => 4; }
class Hexagon : IShape { public int Sides() => 6; }

static unsafe class Busy
{
    const MethodImplOptions Apart = MethodImplOptions.NoInlining;
    static readonly IShape[] shapes = { new Triangle(), new Square(), new Hexagon() };
    static Func<int, int> emitted;
    static object kept;
    static string missing = null;

    [DllImport("tour")]
    static extern int tour_call(delegate* unmanaged<int, int> callback, int value);

    static void Main(string[] arguments)
    {
        NativeLibrary.SetDllImportResolver(
            typeof(Busy).Assembly, (_, _, _) => NativeLibrary.Load(arguments[0]));
        var method = new DynamicMethod("Emitted", typeof(int), new[] { typeof(int) }, typeof(Busy));
        var il = method.GetILGenerator();
        il.Emit(OpCodes.Ldarg_0);
        il.Emit(OpCodes.Call, typeof(Busy).GetMethod(nameof(Fibonacci)));
        il.Emit(OpCodes.Ret);
        emitted = method.CreateDelegate<Func<int, int>>();
        for (int n = 0; n < 2; n++)
            new Thread(Run) { Name = $"busy-{n}", IsBackground = true }.Start();
        started.Wait();
        Console.WriteLine("ready");
        while (true)
        {
            GC.Collect(0);
            Thread.Sleep(20);
        }
    }

    static readonly CountdownEvent started = new(2);

    [MethodImpl(Apart)]
    static void Run()
    {
        Work();
        GC.KeepAlive(kept);
    }

    [MethodImpl(Apart)]
    static void Work()
    {
        started.Signal();
        for (int turn = 0; ; turn++)
        {
            Fibonacci(16);
            emitted(14);
            Dispatch();
            Collections();
            Crossings();
            Stacked(turn % 200 + 1);
            if (turn % 16 == 0)
                Throwing(turn % 32 == 0);
        }
    }

    [MethodImpl(Apart)]
    public static int Fibonacci(int n) => n < 2 ? n : Fibonacci(n - 1) + Fibonacci(n - 2);

    [MethodImpl(Apart)]
    static int Dispatch()
    {
        int sum = 0;
        for (int n = 0; n < 2000; n++)
            sum += shapes[n % 3].Sides();
        return sum;
    }

    [MethodImpl(Apart)]
    static void Collections()
    {
        var names = new Dictionary<string, List<int>>();
        for (int n = 0; n < 50; n++)
            names[$"name {n}"] = Enumerable.Range(0, n).Where(each => each % 2 == 0).ToList();
        kept = names.OrderBy(each => each.Value.Count).ToArray();
    }

    [MethodImpl(Apart)]
    static void Crossings()
    {
        for (int n = 0; n < 300; n++)
            tour_call(&Callback, n);
    }

    [UnmanagedCallersOnly]
    static int Callback(int value) => Fibonacci(value % 3);

    [MethodImpl(Apart)]
    static int Stacked(int size)
    {
        Span<int> numbers = stackalloc int[size * 20];
        numbers.Fill(size);
        return numbers.IndexOf(0);
    }

    [MethodImpl(Apart)]
    static int Throwing(bool byFault)
    {
        try
        {
            try { return byFault ? missing.Length : throw new InvalidOperationException(); }
            finally { Fibonacci(8); }
        }
        catch (Exception) when (Fibonacci(8) > 0)
        {
            return Fibonacci(8);
        }
    }
}
