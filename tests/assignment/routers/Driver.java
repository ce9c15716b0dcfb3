import java.nio.file.Files;
import java.nio.file.Path;

/** Prints each vector's arm, for test_sha256.py to compare. */
public class Driver {
  public static void main(String[] arguments) throws Exception {
    Files.readAllLines(Path.of("vectors.tsv")).stream()
        .skip(1)
        .map(line -> line.split("\t"))
        .map(row -> Assign.inCanary(row[0], row[1], Double.parseDouble(row[2])))
        .forEach(inCanary -> System.out.println(inCanary ? "canary" : "control"));
  }
}
