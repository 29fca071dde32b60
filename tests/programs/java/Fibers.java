import java.io.*;
import java.lang.StackWalker.Option;

/**
 * Virtual threads with most of their frames frozen. For each line of input it runs one, which
 * prints its own stack, ends with an empty line, and holds on to its carrier until the next line.
 */
public class Fibers {
    static final int DEPTH = 40;
    static final FileInputStream in = new FileInputStream(FileDescriptor.in);
    static final Object lock = new Object();
    static volatile long sink;
    static volatile Object garbage;

    static String readLine() {
        try {
            StringBuilder line = new StringBuilder();
            for (int c; (c = in.read()) != '\n'; line.append((char) c)) if (c < 0) System.exit(0);
            return line.toString();
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static void show() {
        StringBuilder text = new StringBuilder(Thread.currentThread().threadId() + "\n");
        StackWalker.getInstance(Option.SHOW_HIDDEN_FRAMES).forEach(frame ->
            text.append(frame.getClassName() + "." + frame.getMethodName() + " " + frame.getLineNumber() + "\n"));
        System.out.println(text);
        readLine();
    }

    /** So many arguments that some are passed on the stack, where frames overlap. */
    static long wide(int n, Runnable last, long a, long b, long c, long d, long e, long f, long g) {
        return narrow(n, last) + a + b + c + d + e + f + g;
    }

    static long narrow(int n, Runnable last) {
        return inlined(n, last) + 1;
    }

    static long inlined(int n, Runnable last) {
        return descend(n - 1, last) + 1;
    }

    static long descend(int n, Runnable last) {
        if (n > 0) return wide(n, last, n, 2, 3, 4, 5, 6, sink);
        last.run();
        return 0;
    }

    /** A real unmount: a yield with nothing else to run, or a park with a permit, might not be. */
    static void unmount() {
        try {
            Thread.sleep(20);
        } catch (InterruptedException error) {
            throw new IllegalStateException(error);
        }
    }

    /** A chunk that the collector has seen is not added to, so each level gets its own. */
    static void inChunks(int levels) {
        unmount();
        System.gc();
        if (levels == 0) show(); else descend(DEPTH, () -> inChunks(levels - 1));
    }

    static void nested(Runnable body) {
        try {
            Class<?> scopes = Class.forName("jdk.internal.vm.ContinuationScope"), type = Class.forName("jdk.internal.vm.Continuation");
            Object scope = scopes.getConstructor(String.class).newInstance("inner");
            var yielding = type.getMethod("yield", scopes);
            Runnable last = () -> {
                try {
                    yielding.invoke(null, scope);
                } catch (ReflectiveOperationException error) {
                    throw new IllegalStateException(error);
                }
                body.run();
            };
            Object inner = type.getConstructor(scopes, Runnable.class).newInstance(scope, (Runnable) () -> descend(DEPTH, last));
            for (int i = 0; i < 2; i++) type.getMethod("run").invoke(inner);
        } catch (ReflectiveOperationException error) {
            throw new IllegalStateException(error);
        }
    }

    static void leaf() {
        for (int i = 0; i < 3; i++) {
            Thread.yield();
            for (int j = 0; j < 2000; j++) sink += j;
            // From JDK 24 the JVM unmounts a thread that has to wait for this.
            synchronized (lock) { for (int j = 0; j < 500; j++) sink += j; }
            garbage = new byte[4000];
        }
    }

    static void toil() {
        while (true) descend(DEPTH, Fibers::leaf);
    }

    static void run(Runnable body) throws InterruptedException {
        Thread.ofVirtual().name("fiber").start(body).join();
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        while (true) {
            switch (readLine()) {
                case "fresh" -> run(() -> descend(DEPTH, Fibers::show));
                case "frozen" -> run(() -> descend(DEPTH, () -> { unmount(); show(); }));
                case "returned" -> run(() -> descend(DEPTH, () -> { descend(DEPTH, Fibers::unmount); show(); }));
                case "chunks" -> run(() -> inChunks(3));
                case "nested" -> run(() -> descend(DEPTH, () -> { unmount(); nested(Fibers::show); }));
                case "warm" -> {
                    Runnable[] ends = {() -> sink++, () -> sink--, () -> sink += 2};
                    for (int i = 0; i < 3000; i++) descend(DEPTH, ends[i % 3]);
                    System.out.println("warm");
                }
                case "toil" -> { for (int i = 0; i < 6; i++) Thread.ofVirtual().name("toiler").start(Fibers::toil); }
                default -> throw new IllegalArgumentException();
            }
        }
    }
}
