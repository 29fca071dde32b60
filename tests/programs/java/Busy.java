import java.security.MessageDigest;
import java.util.*;
import java.util.function.*;

/** Threads that never rest, in as many kinds of code as the VM has. Each starts in `Thread.run`. */
public class Busy {
    interface Shape { double area(); }
    record Square(double side) implements Shape { public double area() { return side * side; } }
    record Circle(double radius) implements Shape { public double area() { return Math.PI * Math.pow(radius, 2); } }
    record Line(double length) implements Shape { public double area() { return Math.sin(length) * 0; } }

    static volatile long sink;
    /** With -Dcalm=true it throws without a signal, at which a traced thread would mostly be found. */
    static final int[] missing = Boolean.getBoolean("calm") ? new int[0] : null;

    static int fibonacci(int n) { return n < 2 ? n : fibonacci(n - 1) + fibonacci(n - 2); }

    static long shapes(int turn) {
        Shape[] all = {new Square(turn), new Circle(turn), new Line(turn)};
        double total = 0;
        for (int i = 0; i < 3000; i++) total += all[i % 3].area();
        return (long) total;
    }

    static long collections(int turn) {
        Map<String, List<Integer>> groups = new HashMap<>();
        for (int i = 0; i < 300; i++) groups.computeIfAbsent("key" + (i * turn) % 17, key -> new ArrayList<>()).add(i);
        return groups.values().stream().flatMap(List::stream).sorted(Comparator.reverseOrder()).mapToLong(i -> i).sum();
    }

    static long throwing(int depth, int[] missing) {
        try {
            return depth == 0 ? missing[0] : throwing(depth - 1, missing) + 1;
        } catch (RuntimeException error) {
            if (depth % 4 != 3) throw error;
            return depth;
        }
    }

    static long bytes(int turn) throws Exception {
        byte[] data = Arrays.copyOf(String.format("%08x %s", turn, System.nanoTime()).getBytes(), 8192);
        java.util.zip.Adler32 sum = new java.util.zip.Adler32();
        sum.update(MessageDigest.getInstance("SHA-256").digest(data.clone()));
        return sum.getValue();
    }

    static synchronized long reflect(int turn) throws Exception {
        return (Integer) Busy.class.getDeclaredMethod("fibonacci", int.class).invoke(null, turn % 12);
    }

    static void work() {
        try {
            for (int turn = 1; ; turn++)
                sink += fibonacci(18) + shapes(turn) + collections(turn) + throwing(7, missing) + bytes(turn) + reflect(turn);
        } catch (Exception error) {
            throw new IllegalStateException(error);
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < 2; i++) {
            Thread thread = new Thread(Busy::work, "busy-" + i);
            thread.setDaemon(true);
            thread.start();
        }
        System.out.println("ready");
        System.in.read();
    }
}
