// Numbers and times as people read them.

const NONE = '–';
const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const brief = new Intl.NumberFormat('en', { maximumSignificantDigits: 3 });
const compact = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

export const count = (value) => (value == null ? NONE : whole.format(value));

export const counted = (value, noun) => `${count(value)} ${noun}${value === 1 ? '' : 's'}`;

export const short = (value) => (value == null ? NONE : compact.format(Math.round(value * 10) / 10));

const withUnit = (format, value, unit) => `${format.format(value)}\u00a0${unit}`;

export function time(ms) {
  if (ms == null) return NONE;
  if (ms === 0) return '0';
  if (ms < 1) return withUnit(brief, ms * 1000, 'µs');
  if (ms < 1000) return withUnit(brief, ms, 'ms');
  if (ms < 120e3) return withUnit(brief, ms / 1e3, 's');
  if (ms < 7200e3) return withUnit(brief, ms / 60e3, 'min');
  return ms < 172_800e3 ? withUnit(brief, ms / 3600e3, 'h') : withUnit(whole, ms / 86_400e3, 'days');
}

export const clock = (ms) => new Date(ms).toLocaleTimeString('en-GB');

/** With the date, unless that is today's. */
export function moment(ms) {
  const date = new Date(ms);
  if (date.toDateString() === new Date().toDateString()) return clock(ms);
  return `${date.toLocaleDateString('en-GB', { day: 'numeric', month: 'short' })} ${clock(ms)}`;
}

export const words = (name) => name.replaceAll('_', ' ');
