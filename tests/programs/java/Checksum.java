package shop;

import java.io.*;

/** Java, C, Java and C again for each line of input. `hot` makes it price things for good. */
public class Checksum {
    static volatile long sink;

    static native int sum(byte[] data);

    static native int weigh(int value);

    static int each(int value) {
        return weigh(value); // weigh
    }

    static int verify(String text) {
        return sum(text.getBytes()); // sum
    }

    static long tax(long amount) {
        return Long.toString(amount).hashCode();
    }

    static long price(long amount) {
        long net = amount * 3;
        return net + tax(net); // price
    }

    public static void main(String[] arguments) throws Exception {
        System.load(arguments[0]);
        var input = new BufferedReader(new InputStreamReader(System.in));
        System.out.println("ready");
        for (String line; (line = input.readLine()) != null; ) { // read
            if (line.equals("hot")) for (long i = 0; ; i++) { sink += price(i); Thread.sleep(0, 1); }
            System.out.println(verify(line)); // verify
        }
    }
}
