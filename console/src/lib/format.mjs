// Formats numbers, sizes, times and errors. Times are epoch milliseconds.

export const MINUTE_MS = 60_000;
const HOUR_MS = 60 * MINUTE_MS;
const DAY_MS = 24 * HOUR_MS;

const DATE_TIME_FORMAT = new Intl.DateTimeFormat(undefined, {
  dateStyle: "medium",
  timeStyle: "medium",
  hourCycle: "h23",
});
const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const SHORT_TIME_FORMAT = new Intl.DateTimeFormat(undefined, { timeStyle: "short", hourCycle: "h23" });

/** @param {number} time */
export const formatDateTime = (time) => DATE_TIME_FORMAT.format(time);
/** @param {number} time */
export const formatTime = (time) => TIME_FORMAT.format(time);
/** @param {number} time */
export const formatShortTime = (time) => SHORT_TIME_FORMAT.format(time);

/**
 * @param {number} itemCount
 * @param {string} noun
 */
export const formatCount = (itemCount, noun) => `${itemCount.toLocaleString()} ${noun}${itemCount === 1 ? "" : "s"}`;

/** @param {number} durationMs */
export function formatDuration(durationMs) {
  if (durationMs < 1000) return `${Math.max(0, Math.round(durationMs))} ms`;
  if (durationMs < MINUTE_MS) return `${(Math.floor(durationMs / 100) / 10).toFixed(1)} s`;
  if (durationMs < HOUR_MS)
    return `${Math.floor(durationMs / MINUTE_MS)} min ${Math.floor((durationMs % MINUTE_MS) / 1000)} s`;
  if (durationMs < DAY_MS)
    return `${Math.floor(durationMs / HOUR_MS)} h ${Math.floor((durationMs % HOUR_MS) / MINUTE_MS)} min`;
  return `${Math.floor(durationMs / DAY_MS)} d ${Math.floor((durationMs % DAY_MS) / HOUR_MS)} h`;
}

/** @param {number} time */
export function formatRelativeTime(time) {
  const offsetMs = time - Date.now();
  const durationMs = Math.abs(offsetMs);
  if (durationMs < 5000) return "just now";
  let durationText = formatCount(Math.round(durationMs / DAY_MS), "day");
  if (durationMs < MINUTE_MS) durationText = `${Math.floor(durationMs / 1000)} s`;
  else if (durationMs < HOUR_MS - MINUTE_MS / 2) durationText = `${Math.round(durationMs / MINUTE_MS)} min`;
  else if (durationMs < 2 * DAY_MS) durationText = `${Math.round(durationMs / HOUR_MS)} h`;
  return offsetMs > 0 ? `in ${durationText}` : `${durationText} ago`;
}

/** @param {number} bytes */
export function formatSize(bytes) {
  const exponent = Math.min(3, Math.floor(Math.log2(Math.max(bytes, 1)) / 10));
  return exponent
    ? `${(bytes / 1024 ** exponent).toFixed(1)} ${["KiB", "MiB", "GiB"][exponent - 1]}`
    : formatCount(bytes, "byte");
}

/** @param {string} text */
export const capitalizeText = (text) => text.charAt(0).toUpperCase() + text.slice(1);

/** @param {unknown} error */
export function formatError(error) {
  const text = error instanceof Error ? error.message : String(error);
  return capitalizeText(/[.?]$/.test(text) ? text : `${text}.`);
}
