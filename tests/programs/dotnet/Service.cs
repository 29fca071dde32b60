// A small server at rest: its threads wait, deep in warm code, in several ways. Each line of input
// is answered with the longest time, in microseconds, for which a thread that ticks every
// millisecond has not run since the line before.
using System;
using System.Collections.Concurrent;
using System.Diagnostics;
using System.Linq;
using System.Runtime.CompilerServices;
using System.Threading;
using System.Threading.Tasks;

static class Service
{
    const int Workers = 16, Descents = 20;
    static readonly CountdownEvent waiting = new(Workers);
    static readonly BlockingCollection<int> requests = new();
    static readonly object monitor = new();
    static long longestGap;

    static int Await(int way)
    {
        if (way < 0)
            return 0;
        waiting.Signal();
        switch (way % 4)
        {
            case 0: requests.Take(); break;
            case 1: Thread.Sleep(Timeout.Infinite); break;
            case 2: new TaskCompletionSource().Task.Wait(); break;
            default: lock (monitor) Monitor.Wait(monitor); break;
        }
        return way;
    }

    // Inlining would leave fewer frames than the benchmark counts.
    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Descend(int depth, int way) => (depth > 1 ? Descend(depth - 1, way) : Await(way)) + 1;

    static int Handle(int way) => new[] { way }.Select(each => Descend(Descents, each)).Sum();

    static void Tick()
    {
        for (long last = Stopwatch.GetTimestamp(); ; )
        {
            Thread.Sleep(1);
            long now = Stopwatch.GetTimestamp();
            long gap = (long)Stopwatch.GetElapsedTime(last, now).TotalMicroseconds;
            longestGap = Math.Max(longestGap, gap);
            last = now;
        }
    }

    static void Main()
    {
        for (var warming = Stopwatch.StartNew(); warming.ElapsedMilliseconds < 500; )
            Handle(-1);
        foreach (int way in Enumerable.Range(0, Workers))
            new Thread(() => Handle(way)) { Name = $"worker-{way}", IsBackground = true }.Start();
        new Thread(Tick) { Name = "ticker", IsBackground = true }.Start();
        waiting.Wait();
        Console.WriteLine("ready");
        while (Console.ReadLine() != null)
            Console.WriteLine(Interlocked.Exchange(ref longestGap, 0));
    }
}
