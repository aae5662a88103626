// Timers that an AbortSignal cancels.

/**
 * Resolves after `durationMs`, or when `signal` is aborted.
 * @param {number} durationMs
 * @param {AbortSignal} signal
 * @returns {Promise<void>}
 */
export function sleep(durationMs, signal) {
  return new Promise((resolve) => {
    const finishSleep = () => {
      clearTimeout(timer);
      signal.removeEventListener("abort", finishSleep);
      resolve();
    };
    const timer = setTimeout(finishSleep, signal.aborted ? 0 : durationMs);
    signal.addEventListener("abort", finishSleep);
  });
}

/**
 * Calls `action` periodically while the tab is visible, and immediately when it becomes visible.
 * @param {number} intervalMs
 * @param {AbortSignal} signal
 * @param {() => unknown} action
 */
export function runPeriodically(intervalMs, signal, action) {
  if (signal.aborted) return;
  const runIfVisible = () => document.hidden || action();
  const timer = setInterval(runIfVisible, intervalMs);
  document.addEventListener("visibilitychange", runIfVisible, { signal });
  signal.addEventListener("abort", () => clearInterval(timer));
}

/**
 * Returns a function that schedules `action`. Runs are at least `intervalMs` apart. `action` runs at least once after each call.
 * @param {number} intervalMs
 * @param {AbortSignal} signal
 * @param {() => unknown} action
 */
export function createThrottle(intervalMs, signal, action) {
  let [isPending, isRunning] = [false, false];
  return async () => {
    isPending = true;
    if (isRunning) return;
    isRunning = true;
    try {
      while (isPending && !signal.aborted) {
        isPending = false;
        await action();
        await sleep(intervalMs, signal);
      }
    } finally {
      isRunning = false;
    }
  };
}
