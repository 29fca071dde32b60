// Runs under the profiler rewriter.c, and obeys a command a line. Each gets one line in answer.
//
//   rewrite|rejit METHOD STYLE, revert METHOD   ask the profiler
//   map METHOD                                  the map that the profiler last made
//   warm METHOD ROUNDS                          calls it often, without pausing
//   run METHOD ROUNDS                           calls it; it pauses in its probes and statements
//   go                                          ends a pause, in which all commands are obeyed
//
// A pause says "probe" or "statement", and the IL offset and line that the runtime gives its caller.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Globalization;
using System.Runtime.CompilerServices;
using System.Runtime.InteropServices;

namespace Coverage;

static unsafe class Rewritten
{
    enum Style { Untouched, Dense, Sparse, Unmapped }

    [DllImport("rewriter")] static extern void rewriter_use_probe(int token);
    [DllImport("rewriter")] static extern void rewriter_rewrite(int token, Style style);
    [DllImport("rewriter")] static extern void rewriter_rewrite_foreign(nint method);
    [DllImport("rewriter")] static extern int rewriter_rejit(int token, Style style);
    [DllImport("rewriter")] static extern int rewriter_revert(int token);
    [DllImport("rewriter")] static extern int rewriter_map(int token, out int* map);

    static bool quiet;

    static void Main()
    {
        var profiler = Environment.GetEnvironmentVariable("CORECLR_PROFILER_PATH");
        NativeLibrary.SetDllImportResolver(
            typeof(Rewritten).Assembly, (_, _, _) => NativeLibrary.Load(profiler));
        rewriter_use_probe(typeof(Rewritten).GetMethod("Probe").MetadataToken);
        Obey("ready");
    }

    static void Obey(string greeting)
    {
        Console.WriteLine(greeting);
        while (Console.ReadLine() is string line && line != "go")
        {
            Console.WriteLine(Answer(line.Split()));
        }
    }

    static string Answer(string[] words)
    {
        var method = typeof(Work).GetMethod(words[1]) ?? typeof(ISOWeek).GetMethod(words[1]);
        var token = method.MetadataToken;
        switch (words[0])
        {
            case "rewrite" when method.DeclaringType != typeof(Work):
                rewriter_rewrite_foreign(method.MethodHandle.Value);
                return "0";
            case "rewrite":
                rewriter_rewrite(token, Enum.Parse<Style>(words[2], true));
                return "0";
            case "rejit":
                return $"{rewriter_rejit(token, Enum.Parse<Style>(words[2], true))}";
            case "revert":
                return $"{rewriter_revert(token)}";
            case "map":
                var count = rewriter_map(token, out var map);
                return string.Join(" ", new Span<int>(map, 3 * count).ToArray());
        }
        var call = (method.IsGenericMethod ? method.MakeGenericMethod(typeof(long)) : method)
            .CreateDelegate<Func<int, int>>();
        quiet = words[0] == "warm";
        var result = 0;
        for (var left = quiet ? 50 : 1; left > 0; left--)
        {
            result = call(int.Parse(words[2]));
        }
        quiet = false;
        return $"done {result}";
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Probe()
    {
        if (!quiet) Pause("probe", new StackFrame(1, true));
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Statement(int value)
    {
        if (!quiet) Pause("statement", new StackFrame(1, true));
        return value;
    }

    // Until the loop that calls it has been replaced on the stack, no pause is wanted.
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static void Hush(bool on) => quiet = on;

    static void Pause(string kind, StackFrame caller) =>
        Obey($"{kind} {caller.GetILOffset()} {caller.GetFileLineNumber()}");
}

static class Work
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Branchy(int rounds)
    {
        var sum = Rewritten.Statement(1); // first
        for (var i = 0; i < rounds; i++)
        {
            switch (i)
            {
                case 0: sum += Rewritten.Statement(10); break;
                case 1: sum += Rewritten.Statement(100); break; // second round
                case 2: sum += Rewritten.Statement(1000); break;
            }
            sum ^= Rewritten.Statement(0);
        }
        try
        {
            sum += Rewritten.Statement(10000);
            sum /= rounds - 2; // divides
        }
        catch (DivideByZeroException)
        {
            sum = -Rewritten.Statement(sum); // handles
        }
        return sum + Rewritten.Statement(0); // last
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Lengthy(int rounds)
    {
        var sum = 0;
        for (var i = 0; i < rounds; i++)
        {
            Rewritten.Hush(i < rounds - 1);
            sum += Rewritten.Statement(1);
        }
        return sum;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Generic<T>(int rounds) => Rewritten.Statement(new List<T>().Count) + rounds;

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Sparse(int rounds)
    {
        var sum = Rewritten.Statement(1);
        sum += Rewritten.Statement(2);
        if (rounds > 0)
        {
            sum += Rewritten.Statement(4);
        }
        return sum;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Unmapped(int rounds)
    {
        var sum = Rewritten.Statement(1);
        return sum + Rewritten.Statement(rounds);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Again(int rounds)
    {
        var sum = Rewritten.Statement(1);
        if (rounds > 0)
        {
            sum += Rewritten.Statement(2); // again
        }
        return sum;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Twice(int rounds)
    {
        var sum = Rewritten.Statement(1);
        return sum + Rewritten.Statement(rounds);
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Looping(int rounds)
    {
        do
        {
            rounds -= Rewritten.Statement(1); // loops to the start
        }
        while (rounds > 0);
        return rounds;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    public static int Plain(int rounds)
    {
        var sum = Rewritten.Statement(1);
        return sum + Rewritten.Statement(rounds);
    }
}
