// Figures as the command line writes them.

const NUMBER = new Intl.NumberFormat("en-US");
const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const DATE = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });

export const count = n => NUMBER.format(n ?? 0);
export const plural = (n, noun) => `${count(n)} ${noun}${n === 1 ? "" : "s"}`;
export const percent = fraction => `${Math.floor(100 * fraction)}%`;
export const clock = time => CLOCK.format(1000 * time);
export const date = time => DATE.format(1000 * time);

export function size(bytes = 0) {
  const units = ["B", "kB", "MB", "GB", "TB"];
  while (bytes >= 999.5 && units.length > 1) {
    bytes /= 1000;
    units.shift();
  }
  return `${Number(bytes.toPrecision(3))} ${units[0]}`;
}

export function duration(seconds) {
  if (seconds < 59.9) return `${Math.max(0, seconds).toFixed(seconds < 10 ? 2 : 1)} s`;
  const minutes = Math.floor(Math.round(seconds) / 60);
  if (minutes < 60) return `${minutes} min ${Math.round(seconds) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export function timeLeft({ seconds_left: left }) {
  const seconds = Math.ceil(left);
  return left !== null && `about ${seconds < 60 ? `${seconds} s` : duration(10 * Math.round(seconds / 10))} left`;
}
