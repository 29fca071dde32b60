// Threads that each wait for ever under frames of another kind. The argument is the path of
// libtour.so. Each line of input is a command:
//   park     lets the thread called "hot" leave its loop. Then it prints every thread's own stack.
//   load     calls a copy of Plugin.Run that can be unloaded, and `unload` unloads it
//   visit    starts a thread, prints its id, and lets it end at the next line
using System;
using System.Collections.Concurrent;
using System.Collections.Generic;
using System.Diagnostics;
using System.IO.Pipes;
using System.Linq;
using System.Reflection.Emit;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;
using System.Runtime.Loader;
using System.Threading;
using System.Threading.Tasks;
using static System.Runtime.CompilerServices.MethodImplOptions;

namespace Lot;

class Shelf<T>
{
    public class Walker
    {
        [MethodImpl(NoInlining)]
        public static int Walk<U>(T item, U other) => Parked.Park() + 1;
    }
}

static class Late
{
    public static readonly int Value;
    static Late() { Value = Parked.Park(); }
}

public static class Plugin
{
    public static int Run() => 1;
}

static class Parked
{
    delegate int Callback(int value);

    [DllImport("tour")]
    static extern int tour_call(Callback callback, int value);

    static readonly BlockingCollection<string> stacks = new();
    static readonly AnonymousPipeServerStream pipe = new(PipeDirection.In);
    static volatile bool cooled;
    static string missing = null;
    static AssemblyLoadContext context;

    static void Main(string[] arguments)
    {
        NativeLibrary.SetDllImportResolver(
            typeof(Parked).Assembly, (_, _, _) => NativeLibrary.Load(arguments[0]));
        var ways = new Dictionary<string, Func<int>>
        {
            ["plain"] = Plain,
            ["generic over values"] = () => Shelf<int>.Walker.Walk(1, 2.0) + 1,
            ["generic over objects"] = () => Shelf<string>.Walker.Walk("", arguments) + 1,
            ["loop"] = Loop,
            ["hot"] = Heat,
            ["catch"] = Catching,
            ["finally"] = Finishing,
            ["filter of a fault"] = Filtering,
            ["emitted"] = Emit(),
            ["precompiled"] = () => new Lazy<int>(Plain).Value + 1,
            ["sorting"] = Sort,
            ["wrapped"] = Wrap,
            ["marshalled"] = () => tour_call(_ => Park() + 1, 1) + 1,
            ["reflected"] = () => (int)typeof(Parked).GetMethod(nameof(Plain)).Invoke(null, null),
            ["initialising"] = () => Late.Value + 1,
            ["async, with a long näme"] = () => Awaiting().Result,
        };
        foreach (var (name, way) in ways)
            new Thread(() => way()) { Name = name, IsBackground = true }.Start(); // goes its way
        // This starts the thread that waits for sockets, in a P/Invoke stub that is precompiled.
        _ = pipe.ReadAsync(new byte[1]);
        Console.WriteLine("ready");
        while (Console.ReadLine() is string command)
        {
            cooled |= command == "park";
            Console.WriteLine(command switch
            {
                "park" => string.Join("|", ways.Select(_ => stacks.Take())),
                "load" => Load(),
                "unload" => Unload(),
                _ => Visit(),
            });
        }
    }

    // NAME;ID;FRAME;FRAME... from its caller on, where a frame is NAME,TOKEN,IL OFFSET,LINE
    [MethodImpl(NoInlining)]
    public static int Park()
    {
        var frames = new StackTrace(1, true).GetFrames().Select(Describe);
        var thread = Thread.CurrentThread;
        stacks.Add($"{thread.Name};{thread.ManagedThreadId};{string.Join(";", frames)}");
        Thread.Sleep(Timeout.Infinite);
        return 0;
    }

    static string Describe(StackFrame frame)
    {
        var method = frame.GetMethod();
        var type = method.DeclaringType;
        if (type == null)
            return $"{method.Name},0,-1,0";
        var name = (type.IsGenericType ? type.GetGenericTypeDefinition() : type).FullName;
        return $"{name}.{method.Name},{method.MetadataToken},"
            + $"{frame.GetILOffset()},{frame.GetFileLineNumber()}";
    }

    [MethodImpl(NoInlining)]
    public static int Plain()
    {
        int first = Environment.ProcessorCount; // plain starts
        int second = Park(); // plain parks
        return first + second;
    }

    public static int Overloaded(int value) => value;

    public static int Overloaded(string text) => text.Length;

    [MethodImpl(NoInlining)]
    static int Loop()
    {
        int sum = 0;
        for (int n = 0; n < 200_000; n++)
            sum += n;
        return sum + Park();
    }

    [MethodImpl(NoInlining)]
    static int Heat()
    {
        while (Hot(cooled) > 0)
            Thread.Sleep(1);
        return 0;
    }

    [MethodImpl(NoInlining)]
    static int Hot(bool parks)
    {
        if (parks)
            return Park() + 1; // hot parks
        return Environment.ProcessorCount;
    }

    [MethodImpl(NoInlining)]
    static int Throw() => throw new InvalidOperationException();

    [MethodImpl(NoInlining)]
    static int Fault()
    {
        Thread.Yield();
        return missing.Length; // faults
    }

    [MethodImpl(NoInlining)]
    static int Catching()
    {
        try { return Throw(); } // catching tries
        catch (InvalidOperationException) { return Park() + 1; } // catching catches
    }

    [MethodImpl(NoInlining)]
    static int Finishing()
    {
        try { return Environment.ProcessorCount; }
        finally { Park(); } // finishing finishes
    }

    [MethodImpl(NoInlining)]
    static int Filtering()
    {
        try { return Fault(); } // filtering tries
        catch (NullReferenceException) when (Park() > 0) { return 1; } // filtering filters
    }

    static Func<int> Emit()
    {
        var method = new DynamicMethod("Emitted", typeof(int), null, typeof(Parked));
        var il = method.GetILGenerator();
        il.Emit(OpCodes.Call, typeof(Parked).GetMethod(nameof(Plain)));
        il.Emit(OpCodes.Ldc_I4_1);
        il.Emit(OpCodes.Add);
        il.Emit(OpCodes.Ret);
        return method.CreateDelegate<Func<int>>();
    }

    // All the code of the framework's `Wait()` is that of a call which it has inlined.
    static int Wrap()
    {
        var task = new Task(() => Park());
        task.Start(new Inliner());
        task.Wait();
        return 1;
    }

    class Inliner : TaskScheduler
    {
        protected override IEnumerable<Task> GetScheduledTasks() => null;
        protected override void QueueTask(Task task) { }
        protected override bool TryExecuteTaskInline(Task task, bool _) => TryExecuteTask(task);
    }

    static int Sort()
    {
        new List<string> { "b", "a", "c" }.Sort((_, _) => Park());
        return 1;
    }

    static async Task<int> Awaiting()
    {
        await Task.CompletedTask;
        return Park() + 1;
    }

    [MethodImpl(NoInlining)]
    static string Load()
    {
        context = new AssemblyLoadContext("plugin", isCollectible: true);
        using var image = System.IO.File.OpenRead(typeof(Parked).Assembly.Location);
        context.LoadFromStream(image).GetType("Lot.Plugin").GetMethod("Run").Invoke(null, null);
        return "loaded";
    }

    static string Unload()
    {
        for (var left = Release(); left.IsAlive; GC.WaitForPendingFinalizers())
            GC.Collect();
        return "unloaded";
    }

    [MethodImpl(NoInlining)]
    static WeakReference Release()
    {
        var left = new WeakReference(context, trackResurrection: true);
        context.Unload();
        context = null;
        return left;
    }

    static string Visit()
    {
        var thread = new Thread(() =>
        {
            Console.WriteLine(Environment.CurrentManagedThreadId);
            Console.ReadLine();
        });
        thread.Start();
        thread.Join();
        return "ended";
    }
}
