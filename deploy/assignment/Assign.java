import java.nio.ByteBuffer;
import java.nio.charset.StandardCharsets;
import java.security.MessageDigest;
import java.security.NoSuchAlgorithmException;

/** The monitor's sha256 scheme, to copy into a router. */
public final class Assign {
  /** Whether a user gets the canary at a share from 0 to 1. */
  public static boolean inCanary(String salt, String user, double share) {
    try {
      byte[] text = (salt + ":" + user).getBytes(StandardCharsets.UTF_8);
      byte[] digest = MessageDigest.getInstance("SHA-256").digest(text);
      return Integer.toUnsignedLong(ByteBuffer.wrap(digest).getInt()) / 0x1p32 < share;
    } catch (NoSuchAlgorithmException impossible) {
      throw new AssertionError("every Java platform has SHA-256", impossible);
    }
  }
}
