import java.io.IOException;
import java.net.URI;
import java.util.*;
import javax.tools.*;

/** Runs javac on some files, then holds it inside a second run. Arguments: a folder, the files. */
public class Compile {
    static class Held extends SimpleJavaFileObject {
        Held() { super(URI.create("string:///Last.java"), Kind.SOURCE); }

        @Override public CharSequence getCharContent(boolean lenient) throws IOException {
            System.in.read();
            return "class Last {}";
        }
    }

    public static void main(String[] arguments) {
        JavaCompiler javac = ToolProvider.getSystemJavaCompiler();
        List<String> options = List.of("-d", arguments[0]);
        var files = javac.getStandardFileManager(null, null, null)
            .getJavaFileObjects(Arrays.copyOfRange(arguments, 1, arguments.length));
        System.out.println("ready");
        if (javac.getTask(null, null, null, options, null, files).call())
            javac.getTask(null, null, null, options, null, List.of(new Held())).call();
    }
}
