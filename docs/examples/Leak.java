import java.util.ArrayList;
import java.util.List;

/** A service with a leak of about 30 MiB a second, and a shutdown hook that shows a clean stop. */
public class Leak {
    static final List<byte[]> sessions = new ArrayList<>();

    public static void main(String[] args) throws Exception {
        Runtime.getRuntime().addShutdownHook(new Thread(() -> new java.io.File("/dumps/drained").mkdir()));
        while (true) {
            sessions.add(new byte[300 << 10]);
            Thread.sleep(10);
        }
    }
}
