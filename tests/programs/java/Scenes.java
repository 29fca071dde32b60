import java.lang.invoke.*;
import java.lang.reflect.Array;
import java.util.concurrent.locks.LockSupport;

/**
 * A thread at rest in each kind of frame. Under `-Xbatch`, how often a method has been called
 * decides which compiler it has had. Arguments: two builds of scenes.c, the second with -DBARE.
 */
public class Scenes {
    static final int FOR_C1 = 1_000, FOR_C2 = 40_000, DEPTH = 60;
    static final Object lock = new Object();
    static MethodHandle handle;
    static Base base = new Base();
    static Object plugin;

    static native int bounce(int depth, int turn);
    static native int coldBounce(int depth, int turn);
    static native int bare(int turn);
    static native int coldBare(int turn);
    static native int smash(int turn);
    static native int lost(int turn);
    static native long relay();
    static native void misdescribe();

    /** Never compiled, so its callers cannot tell the last turn from the others. */
    static int rest(int turn) {
        while (turn == 0) LockSupport.park();
        return turn;
    }

    static int interpreted(int turn) { return rest(turn) + 1; }

    static int first(int turn) { return rest(turn) + 2; }

    static int outer(int turn) {
        return middle(turn) + 3; // outer
    }

    static int middle(int turn) {
        return inner(turn) + 4; // middle
    }

    static int inner(int turn) {
        return rest(turn) + 5; // inner
    }

    static int other(int turn) { return inner(turn) + 6; }

    static void loop() {
        for (int turn = 5 * FOR_C2; ; turn--) rest(turn);
    }

    static class Base { int visit(int turn) { return rest(turn) + 7; } }

    /** Loading it undoes the code that took `Base.visit` for the only one. */
    static class Derived extends Base { @Override int visit(int turn) { return 0; } }

    static int hopeful(int turn) { return base.visit(turn) + 8; }

    static int back(int depth, int turn) { return depth == 0 ? rest(turn) : bounce(depth - 1, turn); }

    static int coldBack(int depth, int turn) { return depth == 0 ? rest(turn) : coldBounce(depth - 1, turn); }

    static int lose(int turn) { return lost(turn) + 9; }

    static int lockFirst(Object monitor) { synchronized (monitor) { return rest(1); } }

    static int lockSecond(Object monitor) { synchronized (monitor) { return rest(1); } }

    static class Late { static int value = rest(0); }

    static int handled(int turn) throws Throwable { return (int) handle.invokeExact(turn); }

    static String text(int turn) { return "text"; }

    static int described(int turn) { return text(turn).length(); }

    static Object foreign(String type, Object self, String name, Object... arguments) throws Exception {
        for (var method : Class.forName("java.lang.foreign." + type).getMethods())
            if (method.getName().equals(name) && method.getParameterCount() == arguments.length)
                return method.invoke(self, arguments);
        throw new NoSuchMethodException(name);
    }

    /** By reflection, since JDK 17 has no such classes and 21 has them as a preview. */
    static int upcall(int turn) throws Throwable {
        Class<?> values = Class.forName("java.lang.foreign.ValueLayout");
        Object integer = values.getField("JAVA_INT").get(null), linker = foreign("Linker", null, "nativeLinker");
        Object layouts = Array.newInstance(Class.forName("java.lang.foreign.MemoryLayout"), 1);
        Object options = Array.newInstance(Class.forName("java.lang.foreign.Linker$Option"), 0);
        Array.set(layouts, 0, integer);
        Object up = foreign("FunctionDescriptor", null, "of", integer, layouts);
        Array.set(layouts, 0, values.getField("ADDRESS").get(null));
        Object down = foreign("FunctionDescriptor", null, "of", integer, layouts);
        Object stub = foreign("Linker", linker, "upcallStub", handle, up, foreign("Arena", null, "global"), options);
        Object function = foreign("MemorySegment", null, "ofAddress", relay());
        return (int) ((MethodHandle) foreign("Linker", linker, "downcallHandle", function, down, options)).invoke(stub);
    }

    public static class Plugin { public static void serve() {} }

    static class Loader extends ClassLoader {
        Class<?> plugin() throws Exception {
            byte[] code = Scenes.class.getResourceAsStream("Scenes$Plugin.class").readAllBytes();
            return defineClass("Scenes$Plugin", code, 0, code.length);
        }
    }

    interface Scene { int play(int turn) throws Throwable; }

    static void rehearse(int turns, Scene scene) {
        try {
            for (int turn = turns; turn >= 0; turn--) scene.play(turn);
        } catch (Throwable error) {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
        }
    }

    static void stage(String name, int turns, Scene scene) throws InterruptedException {
        Thread thread = new Thread(() -> rehearse(turns, scene), name);
        thread.setDaemon(true);
        thread.start();
        while (name.endsWith("stub") ? thread.getState() != Thread.State.BLOCKED : !isResting(thread))
            Thread.sleep(10);
    }

    static boolean isResting(Thread thread) {
        StackTraceElement[] stack = thread.getStackTrace();
        return stack.length > 2 && stack[0].getMethodName().equals("park") && stack[2].getMethodName().equals("rest");
    }

    public static void main(String[] arguments) throws Throwable {
        for (String library : arguments) System.load(library);
        handle = MethodHandles.lookup().findStatic(Scenes.class, "rest", MethodType.methodType(int.class, int.class));
        plugin = new Loader().plugin();
        Object free = new Object();
        for (int turn = FOR_C2; turn > 0; turn--) described(other(turn));
        stage("interpreted", 0, Scenes::interpreted);
        stage("c1", FOR_C1, Scenes::first);
        stage("c2", FOR_C2, Scenes::outer);
        stage("osr", 0, turn -> { loop(); return 0; });
        stage("deoptimised", FOR_C2, Scenes::hopeful);
        Class.forName("Scenes$Derived");
        stage("wrapped", FOR_C1, turn -> bounce(turn == 0 ? DEPTH : 1, turn));
        stage("unwrapped", 0, turn -> coldBounce(DEPTH, turn));
        stage("bare", FOR_C1, Scenes::bare);
        stage("cold bare", 0, Scenes::coldBare);
        stage("smashed", 0, Scenes::smash);
        stage("lost", FOR_C1, Scenes::lose);
        stage("initialising", 0, turn -> Late.value);
        stage("handle", FOR_C2, Scenes::handled);
        if (Runtime.version().feature() >= 21) stage("upcall", 0, Scenes::upcall);
        synchronized (lock) {
            stage("c1 stub", FOR_C1, turn -> lockFirst(turn == 0 ? lock : free));
            stage("c2 stub", FOR_C2, turn -> lockSecond(turn == 0 ? lock : free));
            System.out.println("ready");
            for (int order; (order = System.in.read()) >= 0; ) {
                if (order == 'u') { plugin = null; System.gc(); }
                if (order == 'm') misdescribe();
                if (order == '\n') System.out.println("done");
            }
        }
    }
}
