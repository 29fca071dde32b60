// Obeys commands, a line each, and answers each with a number.
using System;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Threading;
using System.Threading.Tasks;

namespace Shop;

interface IShape { int Sides(); }
class Square : IShape
{
    public int Sides()
    {
        return 4; // sides
    }
}
class Box { public int Value; public object Held; public Pair Both; }
struct Pair { public object A, B, C, D; }

static class Steered
{
    const MethodImplOptions Real = MethodImplOptions.NoInlining;
    static volatile bool collecting;
    static volatile int sink;
    static object kept;
    static Thread collector;

    [DllImport("steered")] static extern int steered_add(int a, int b);
    [DllImport("steered")] static extern unsafe int steered_call(delegate* unmanaged<int, int> f, int x);
    [DllImport("steered")] static extern void steered_crash();

    [MethodImpl(Real)]
    static int Leaf(int x)
    {
        return x + 1; // leaf
    }

    [MethodImpl(Real)]
    static int Work(int x)
    {
        sink = Leaf(x); // first
        sink = steered_add(x, 2); // second
        Note(x); // third
        return Leaf(x) * 2; // fourth
    }

    [MethodImpl(Real)]
    static void Note(int x) => kept = new int[x & 7];

    static int Small(int x) => x * 3;

    [MethodImpl(Real)]
    static T Same<T>(T value)
    {
        sink++; // same
        return value;
    }

    [MethodImpl(Real)]
    static int Throw(int x)
    {
        if (x > 0) // check
            throw new InvalidOperationException(); // throw
        return x;
    }

    [MethodImpl(Real)]
    static int Recover(int x)
    {
        try { return Throw(x); }
        catch (InvalidOperationException) { return 7; }
    }

    [MethodImpl(Real)]
    static int Guarded(int x, Box box)
    {
        sink = Recover(1); // recover
        try
        {
            sink = Throw(x); // risk
            sink = box.Value; // deref
        }
        catch (Exception)
        {
            sink = 5; // caught
        }
        finally
        {
            sink += 1; // finally
        }
        return sink; // after
    }

    [MethodImpl(Real)]
    static int Fact(int n)
    {
        if (n < 2) return 1; // base
        sink = Fact(n - 1); // recurse
        return n * sink; // product
    }

    [MethodImpl(Real)]
    static int Loop(int n)
    {
        sink = 0; // before loop
        for (int i = 0; i < n; i++) sink += 1; // loop
        Note(n); // after loop
        return sink;
    }

    [MethodImpl(Real)]
    static int Spin(int n)
    {
        int total = 0;
        for (int i = 0; i < n; i++)
        {
            if (i % 50_000 == 0)
                total += Leaf(0); // seldom
        }
        return total;
    }

    [UnmanagedCallersOnly]
    static int Callback(int x)
    {
        if (x < 0) GC.Collect(); else if (x == 98) BeInterrupted(); else if (x == 99) Console.ReadLine(); // callback
        return x * 2; // callback end
    }

    [MethodImpl(Real)]
    static unsafe int Native(int x)
    {
        sink = steered_call(&Callback, x); // native
        return sink; // native end
    }

    static async Task<int> Later(int x)
    {
        sink = x; // async start
        await Task.Yield();
        sink = x + 1; // async end
        return sink;
    }

    [MethodImpl(Real)]
    static int Indirect(IShape shape)
    {
        Func<int, int> twice = y =>
        {
            return y * 2; // lambda
        };
        sink = shape.Sides(); // virtual
        sink = twice(sink); // delegate
        return Later(sink).Result; // await
    }

    [MethodImpl(Real)] static int Read(Box box) => box.Value;
    [MethodImpl(Real)] static void Store(Box box, object value) => box.Held = value;
    [MethodImpl(Real)] static void Copy(ref Pair to, ref Pair from) => to = from;
    [MethodImpl(Real)] static int Sides(IShape shape) => shape.Sides();
    [MethodImpl(Real)] static int Divide(int a, int b) => a / b;
    [MethodImpl(Real)] static unsafe int Peek(long address) => *(int*)address;
    [MethodImpl(Real)] static int Deep(int n) => Deep(n + 1) + 1;

    static int Faults()
    {
        Action[] faults =
        {
            () => Read(null),
            () => Store(null, new Box()),
            () => Copy(ref new Box().Both, ref Unsafe.NullRef<Pair>()),
            () => Sides(null),
            () => Divide(1, 0),
            () => Divide(int.MinValue, -1),
            () => Peek(long.MinValue),
            () => Interlocked.Exchange(ref Unsafe.NullRef<object>(), new Box()),
            () => MemoryMarshal.CreateSpan(ref Unsafe.NullRef<byte>(), 100).IndexOf((byte)1),
        };
        int caught = 0;
        foreach (var fault in faults)
        {
            try { fault(); }
            catch (Exception e) when (e is NullReferenceException or ArithmeticException) { caught++; }
        }
        return caught;
    }

    // Only a signal can stop the other thread for the collection.
    static int Interrupt()
    {
        sink = 0;
        var spinner = new Thread(Wait);
        spinner.Start();
        while (sink == 0) Thread.Sleep(1);
        GC.Collect();
        sink = 2;
        spinner.Join();
        return 1;
    }

    static void BeInterrupted()
    {
        sink = 0;
        new Thread(() => { while (sink == 0) Thread.Sleep(1); GC.Collect(); sink = 2; }).Start();
        Wait();
    }

    [MethodImpl(MethodImplOptions.AggressiveOptimization)]
    static void Wait()
    {
        sink = 1;
        while (sink == 1) { }
    }

    static int Crowd(int calls)
    {
        int total = 0;
        var threads = new Thread[4];
        for (int n = 0; n < threads.Length; n++)
        {
            threads[n] = new Thread(() =>
            {
                for (int i = 0; i < calls; i++)
                    Interlocked.Add(ref total, Work(i));
            });
            threads[n].Start();
        }
        foreach (var thread in threads) thread.Join();
        return total;
    }

    static int Collect(bool on)
    {
        collecting = on;
        collector?.Join();
        collector = on ? new Thread(() => { while (collecting) { GC.Collect(0); Thread.Sleep(1); } }) : null;
        collector?.Start();
        return GC.CollectionCount(0);
    }

    [MethodImpl(Real)]
    static WeakReference RunPlugin(string path)
    {
        var context = new AssemblyLoadContext(null, isCollectible: true);
        var run = context.LoadFromAssemblyPath(path).GetType("Extras.Plugin").GetMethod("Run");
        sink = (int)run.Invoke(null, new object[] { 1 });
        context.Unload();
        return new WeakReference(context, trackResurrection: true);
    }

    static int Plugin(string path)
    {
        for (var context = RunPlugin(path); context.IsAlive;)
        {
            GC.Collect();
            GC.WaitForPendingFinalizers();
        }
        return sink;
    }

    [MethodImpl(Real | MethodImplOptions.NoOptimization)]
    static int Obey(string verb, string argument)
    {
        int.TryParse(argument, out int n);
        int total = 0;
        switch (verb)
        {
            case "work":
                for (int i = 0; i < n; i++)
                    total += Work(i); // obey
                return total;
            case "crowd": return Crowd(n);
            case "small": return Small(n);
            case "generic": return Same(1) + (int)Same(2L) + Same("abc").Length;
            case "guarded": return Guarded(n, null); // guarded
            case "fact": return Fact(n);
            case "loop": return Loop(n);
            case "spin": return Spin(n);
            case "native": return Native(n);
            case "indirect": return Indirect(new Square());
            case "faults": return Faults();
            case "interrupt": return Interrupt();
            case "collect": return Collect(n > 0);
            case "plugin": return Plugin(argument);
            case "framework": return System.Net.WebUtility.UrlEncode("a&b").Length;
            case "wild": return Peek(1 << 20);
            case "deep": return Deep(0);
            case "crash": steered_crash(); return 0;
            default: throw new ArgumentException(verb);
        }
    }

    static void Main(string[] arguments)
    {
        IntPtr library = NativeLibrary.Load(arguments[0]); // main
        NativeLibrary.SetDllImportResolver(typeof(Steered).Assembly, (_, _, _) => library);
        Console.WriteLine("ready");
        while (Console.ReadLine() is string line)
        {
            string[] words = line.Split(' ', 2);
            Console.WriteLine(Obey(words[0], words[^1]));
        }
    }
}
