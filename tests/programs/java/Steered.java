import java.io.*;
import java.nio.ByteBuffer;
import java.nio.channels.*;
import java.util.*;

/** Does what each line of its input says, and answers with a number. */
public class Steered {
    abstract static class Op { abstract int apply(int x); }
    static class Twice extends Op { int apply(int x) { return 2 * leaf(x); } } // twice
    static class Thrice extends Op { int apply(int x) { return 3 * x; } }

    static native int add(int a, int b);
    static native void crash();

    static final int LOADS = -1, THROWS = -2;
    static Op op = new Twice();
    static int[] missing;
    static volatile boolean spinning;

    static Op load() {
        try {
            return (Op) Class.forName("Steered$Thrice").getDeclaredConstructor().newInstance();
        } catch (ReflectiveOperationException error) {
            throw new AssertionError(error);
        }
    }

    static int leaf(int x) {
        if (x == LOADS) op = load(); // leaf
        if (x == THROWS) throw new IllegalStateException();
        return x + 1;
    }

    static int work(int x) {
        int y = leaf(x); // first
        y ^= 5; // plain
        y = op.apply(y); // second
        return add(y, 1); // third
    }

    static int guarded(int x) {
        try {
            return work(x); // guarded
        } catch (IllegalStateException error) {
            return -1;
        }
    }

    static int deep(int n) { return deep(n + 1) + 1; }
    static int element(int[] array) { return array[0]; }

    static int recovers() {
        try { return element(missing); } catch (NullPointerException error) { return 4; }
    }

    static int collects() { System.gc(); return 0; }

    static int faults() {
        int caught = 0, present[] = {0};
        try { element(missing); } catch (NullPointerException error) { caught++; }
        for (int i = 0; i < 20_000; i++) element(present);
        try { element(missing); } catch (NullPointerException error) { caught++; }
        try { caught /= present[0]; } catch (ArithmeticException error) { caught++; }
        try { deep(0); } catch (StackOverflowError error) { caught++; }
        return caught;
    }

    static int signals() throws Exception {
        Pipe pipe = Pipe.open();
        Thread spinner = new Thread(() -> { while (spinning) {} });
        Thread reader = new Thread(() -> {
            try { pipe.source().read(ByteBuffer.allocate(1)); } catch (IOException closed) {}
        });
        spinning = true;
        spinner.start();
        reader.start();
        int caught = faults();
        while (!Arrays.toString(reader.getStackTrace()).contains("read0")) Thread.sleep(1);
        pipe.source().close();
        System.gc();
        spinning = false;
        spinner.join();
        reader.join();
        return caught;
    }

    /** Reads from a mapped file that has shrunk. The error may come some time after the read. */
    static int shrunk() throws Exception {
        File file = File.createTempFile("steered", null);
        try (RandomAccessFile open = new RandomAccessFile(file, "rw")) {
            file.delete();
            ByteBuffer mapped = open.getChannel().map(FileChannel.MapMode.READ_WRITE, 0, 8192);
            open.setLength(0);
            while (true) { mapped.getInt(0); Thread.yield(); }
        } catch (InternalError expected) {
            return 1;
        }
    }

    static void poke(sun.misc.Unsafe unsafe, long address) { unsafe.putInt(address, 1); } // poke

    static int wild() throws Exception {
        var field = sun.misc.Unsafe.class.getDeclaredField("theUnsafe");
        field.setAccessible(true);
        var unsafe = (sun.misc.Unsafe) field.get(null);
        long address = unsafe.allocateMemory(4);
        for (int i = 0; i < 20_000; i++) poke(unsafe, address);
        poke(unsafe, 8);
        return 0;
    }

    static long obey(String command, int number) throws Exception {
        long total = 0;
        switch (command) {
            case "repeat" -> { for (int i = 0; i < number; i++) total += guarded(i); }
            case "once" -> total = guarded(number);
            case "signals" -> total = signals();
            case "shrunk" -> total = shrunk();
            case "wild" -> total = wild();
            case "crash" -> crash(); // calls crash
            default -> throw new IllegalArgumentException(command);
        }
        return total;
    }

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        BufferedReader input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String line; (line = input.readLine()) != null; ) {
            String[] words = line.split(" ");
            System.out.println(obey(words[0], words.length > 1 ? Integer.parseInt(words[1]) : 0));
        }
    }
}
