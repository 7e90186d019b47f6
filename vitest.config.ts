import { availableParallelism } from "node:os";
import { defineConfig } from "vitest/config";

export default defineConfig(({ mode }) => ({
  test: {
    // A soak takes minutes, and has an npm script of its own.
    include: [mode === "soak" ? "test/**/*.soak.ts" : "test/**/*.test.ts"],
    globalSetup: "test/support/global-setup.ts",
    // A process can load one libnccl, so each file gets its own.
    pool: "forks",
    // Much of the suite waits for a hang, so even two cores keep three files going.
    maxWorkers: Math.max(3, availableParallelism() - 1),
    // These only end a test that hangs. None measures speed.
    testTimeout: 120_000,
    hookTimeout: 120_000,
  },
}));
