// Has methods in several versions and instantiations, and tells what it knows of them.
using System;
using System.Collections.Generic;
using System.Diagnostics;
using System.Runtime.CompilerServices;
using System.Threading;

static class Asked
{
    [MethodImpl(MethodImplOptions.NoInlining)]
    static int Hot(int n)
    {
        if (n % 2 == 0)
            Note();
        Note();
        return n + 1;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static string Generic<T>(T value)
    {
        string text = value.ToString();
        Note();
        return text + text;
    }

    [MethodImpl(MethodImplOptions.NoInlining)]
    static void Note()
    {
        var caller = new StackFrame(1);
        seen.Add($"{caller.GetMethod().Name} {caller.GetNativeOffset()} {caller.GetILOffset()}");
    }

    static void Main()
    {
        Generic(1);
        Generic(1.5);
        Generic("shared");
        Hot(0);
        // Its two calls move once it has been compiled again.
        for (int before = seen.Count; seen.Count == before; Thread.Sleep(1))
            Hot(0);
        Hot(0);
        var named = new Thread(() => Thread.Sleep(-1)) { Name = "sleeper é", IsBackground = true };
        named.Start();
        Console.WriteLine("ready");
        Console.WriteLine(named.ManagedThreadId);
        Console.WriteLine(string.Join(",", seen));
        while (Console.ReadLine() is string line)
            Console.WriteLine(Generic(line.Length * 1L));
    }

    static readonly HashSet<string> seen = new();
}
