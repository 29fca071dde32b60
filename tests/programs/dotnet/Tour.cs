// Goes round and round a few calls, each with a frame of another kind, to be followed one
// instruction at a time. The argument is the path of libtour.so.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using static System.Runtime.CompilerServices.MethodImplOptions;

interface IVisited { int Visit(); }
class First : IVisited { [MethodImpl(NoInlining)] public int Visit() => 1; }
class Second : IVisited { [MethodImpl(NoInlining)] public int Visit() => 2; }

static unsafe class Tour
{
    static readonly IVisited[] visited = { new First(), new Second() };
    static readonly object[] box = new object[1];
    static object kept;
    static int count;

    [DllImport("tour")]
    static extern int tour_call(delegate* unmanaged<int, int> callback, int value);

    [DllImport("tour")]
    static extern int tour_mark(int value);

    static void Main(string[] arguments)
    {
        NativeLibrary.SetDllImportResolver(
            typeof(Tour).Assembly, (_, _, _) => NativeLibrary.Load(arguments[0]));
        for (int n = 0; n < 300; n++)
            Round();
        Console.WriteLine("ready");
        Console.ReadLine();
        while (true)
        {
            tour_mark(0);
            Round();
        }
    }

    [MethodImpl(NoInlining)]
    static void Round()
    {
        count += Saving(count, 2, 3, 4, 5, 6, 7, 8);
        count += Stacked(count & 3);
        count += Wide();
        count += Guarded();
        count += Dispatch();
        count += Looping();
        count += Precompiled();
        count += Crossing();
    }

    [MethodImpl(NoInlining)]
    static int Leaf(int value) => value + 1;

    [MethodImpl(NoInlining)]
    static int Saving(int a, int b, int c, int d, int e, int f, int g, int h) =>
        Leaf(a) * a + b * c + d * e + f * g + h;

    [MethodImpl(NoInlining), SkipLocalsInit]
    static int Stacked(int size)
    {
        int* numbers = stackalloc int[size + 1];
        numbers[0] = size;
        return Leaf(numbers[0]) + 1;
    }

    struct Pages { public fixed int Numbers[3000]; }

    // Its prologue calls the runtime, to touch each page of its frame.
    [MethodImpl(NoInlining), SkipLocalsInit]
    static int Wide()
    {
        Pages pages;
        pages.Numbers[count & 1] = 1;
        return Leaf(pages.Numbers[count & 1]) + 1;
    }

    // Unoptimised, the handler is called as a function of its own.
    [MethodImpl(NoInlining)]
    static int Guarded()
    {
        try { kept = box; }
        finally { count += Leaf(1); }
        return 1;
    }

    [MethodImpl(NoInlining)]
    static int Dispatch() => visited[0].Visit() + Through(visited[1]) + Through(visited[0]) + 1;

    [MethodImpl(NoInlining)]
    static int Through(IVisited one) => one.Visit() + 1;

    // With a low enough limit, optimised code takes over in the middle of the loop.
    [MethodImpl(NoInlining)]
    static int Looping()
    {
        int sum = 0;
        for (int n = 0; n < 6; n++)
            sum += n * count;
        return Leaf(sum) + 1;
    }

    [MethodImpl(NoInlining)]
    static int Precompiled() => Version.Parse("1.2").Minor + 1;

    [MethodImpl(NoInlining)]
    static int Crossing() => tour_call(&Callback, 1) + 1;

    [UnmanagedCallersOnly]
    static int Callback(int value) => Leaf(value) + 1;
}
