import java.io.*;
import java.util.*;
import java.util.concurrent.*;
import java.util.concurrent.locks.LockSupport;

/**
 * A server at rest: a pool whose threads wait, deep in warm code, in several ways. Each line of
 * input is answered with the longest time, in microseconds, for which a thread that ticks every
 * millisecond has not run since the line before.
 */
public class Service {
    static final int WORKERS = 32, DESCENTS = 20;
    static final CountDownLatch waiting = new CountDownLatch(WORKERS);
    static final BlockingQueue<Integer> requests = new LinkedBlockingQueue<>();
    static final Object monitor = new Object();
    static volatile long longestGap;

    static int await(int way) {
        if (way < 0) return 0;
        waiting.countDown();
        try {
            switch (way % 4) {
                case 0 -> requests.take();
                case 1 -> Thread.sleep(Long.MAX_VALUE);
                case 2 -> new CompletableFuture<>().get();
                default -> { synchronized (monitor) { while (true) monitor.wait(); } }
            }
        } catch (InterruptedException | ExecutionException error) {
            throw new IllegalStateException(error);
        }
        return way;
    }

    static int descend(int depth, int way) {
        return depth > 1 ? descend(depth - 1, way) + 1 : await(way);
    }

    static int handle(int way) {
        return List.of(way).stream().map(each -> descend(DESCENTS, each)).reduce(0, Integer::sum);
    }

    static void tick() {
        for (long last = System.nanoTime(); ; ) {
            LockSupport.parkNanos(1_000_000);
            long now = System.nanoTime();
            longestGap = Math.max(longestGap, now - last);
            last = now;
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < 20_000; i++) handle(-1);
        ExecutorService pool = Executors.newFixedThreadPool(WORKERS);
        for (int i = 0; i < WORKERS; i++) {
            int way = i;
            pool.submit(() -> handle(way));
        }
        new Thread(Service::tick, "ticker").start();
        waiting.await();
        System.out.println("ready");
        for (var input = new BufferedReader(new InputStreamReader(System.in)); input.readLine() != null; ) {
            long gap = longestGap;
            longestGap = 0;
            System.out.println(gap / 1000);
        }
        System.exit(0);
    }
}
