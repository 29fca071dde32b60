/** The Java part of jits/polyglot.py. */
public class Polyglot {
    static native void onward();

    static int length(String text) {
        try {
            return text.length();
        } catch (NullPointerException expected) {
            return 0;
        }
    }

    static void relay() {
        // Once it is compiled, the null check is a fault.
        for (int n = 0; n < 20_000; n++) length("x");
        length(null);
        onward(); // onward
    }
}
