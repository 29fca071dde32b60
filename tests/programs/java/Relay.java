import java.util.concurrent.locks.LockSupport;

/** Threads pass a baton round, and sleep with it or without it. At most one is ever in `holding`. */
public class Relay {
    static final Thread[] runners = new Thread[16];
    static volatile int turn = -1;

    static void holding() { LockSupport.parkNanos(3_000_000); }

    static void waiting() { LockSupport.parkNanos(Long.MAX_VALUE); }

    static void run(int place) {
        for (int next = (place + 1) % runners.length; ; ) {
            while (turn != place) waiting();
            holding();
            turn = next;
            LockSupport.unpark(runners[next]);
        }
    }

    public static void main(String[] arguments) throws Exception {
        for (int i = 0; i < runners.length; i++) {
            int place = i;
            runners[i] = new Thread(() -> run(place), "runner-" + i);
            runners[i].setDaemon(true);
            runners[i].start();
        }
        turn = 0;
        LockSupport.unpark(runners[0]);
        System.out.println("ready");
        System.in.read();
    }
}
