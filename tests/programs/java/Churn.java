import java.lang.invoke.*;
import java.util.*;
import java.util.concurrent.*;

/** Allocates, and has its code compiled, deoptimised, unloaded and compiled again, in two threads. */
public class Churn {
    static final int ROUNDS = 6, TURNS = 8000;
    static final MutableCallSite SITE = new MutableCallSite(MethodHandles.constant(int.class, 0));
    static final MethodHandle FACTOR = SITE.dynamicInvoker();
    /** Compiled code holds its address, which a collector must find and rewrite. */
    static final int[] TABLE = {3, 5, 7, 11};

    record Node(int value, byte[] ballast, Node next) {}

    static Node push(int value, Node next) { return new Node(value, new byte[512], next); }

    static Node rare(Node list) { return push(list.value + TABLE[0], list.next); }

    static long turn(int i) throws Throwable {
        Node list = push(TABLE[i & 3], push(i, null));
        if (i % 50 == 0) list = rare(list); // sometimes
        return (long) list.value * list.next.value + (int) FACTOR.invokeExact();
    }

    static long share() {
        try {
            long total = 0;
            for (int i = 0; i < TURNS; i++) total += turn(i);
            return total;
        } catch (Throwable error) {
            throw new AssertionError(error);
        }
    }

    public static void main(String[] arguments) throws Exception {
        System.out.println("ready");
        System.in.read();
        long total = 0;
        for (int round = 0; round < ROUNDS; round++) {
            // All code that has inlined the old target is thrown away.
            SITE.setTarget(MethodHandles.constant(int.class, round));
            FutureTask<Long> other = new FutureTask<>(Churn::share);
            new Thread(other).start();
            System.gc();
            total += share() + other.get();
        }
        System.out.println(total);
    }
}
