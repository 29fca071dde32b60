/**
 * A thread that goes round and round through every way of entering and leaving a method. Names
 * say what runs each: `slow` ones are never compiled, and `quick` ones are never inlined.
 */
public class Tour {
    interface Stop { int quickVisit(); }
    static abstract class Place implements Stop { abstract int quickSize(); }
    static class A extends Place { public int quickVisit() { return 1; } int quickSize() { return 1; } }
    static class B extends Place { public int quickVisit() { return 2; } int quickSize() { return 2; } }
    static class C extends Place { public int quickVisit() { return 3; } int quickSize() { return 3; } }

    static final Place[] places = {new A(), new B(), new C()};
    static final int[] from = new int[24], to = new int[24];
    static final RuntimeException error = new RuntimeException();
    static volatile double sink;

    static long slowWide(long a, long b, long c, long d, long e, long f, long g, double h) { return a + g; }

    static long quickWide(long a, long b, long c, long d, long e, long f, long g, double h) {
        return slowWide(a, b, c, d, e, f, g, h) + 1;
    }

    static synchronized int slowLocked() { return 1; }

    static int quickDispatch(Place place, Stop stop) { return place.quickSize() + stop.quickVisit(); }

    static double quickStubs(int length) {
        System.arraycopy(from, 0, to, 0, length);
        return Math.exp(length);
    }

    static int quickThrow() { throw error; }

    static int quickPass() { return quickThrow() + 1; }

    static int slowPass() { return quickPass() + 1; }

    static int quickCatch() {
        try {
            return slowPass();
        } catch (RuntimeException caught) {
            return 0;
        }
    }

    static native int quickNative(int value);

    static native int slowNative(int value);

    static void slowRound(Place place) {
        slowNative(1);
        quickCatch();
        quickWide(1, 2, 3, 4, 5, 6, 7, 8);
        slowLocked();
        quickDispatch(place, place);
        sink = quickStubs(20) + Math.sqrt(sink);
        quickNative(1);
    }

    static void slowTour() {
        for (int turn = 0; turn < 12_000; turn++) slowRound(places[turn % 3]);
        System.out.println("ready");
        while (true) slowRound(places[0]);
    }

    public static void main(String[] arguments) {
        System.load(arguments[0]);
        new Thread(() -> {
            new java.util.Scanner(System.in).hasNext();
            System.exit(0);
        }).start();
        slowTour();
    }
}
