// The monitor's sha256 scheme, to copy into a router.
import { createHash } from "node:crypto";

/** Whether a user gets the canary at a share from 0 to 1. Pass long numeric ids as strings. */
export function inCanary(salt, user, share) {
  const digest = createHash("sha256").update(`${salt}:${user}`, "utf8").digest();
  return digest.readUInt32BE(0) / 2 ** 32 < share;
}
