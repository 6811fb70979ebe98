// Ports of the functions in glasstree/formatting.py, for finite numbers. They must return the same text.

const MIN_SCIENTIFIC_MAGNITUDE = 1e15;
const FRACTION_TOLERANCE = 1e-12;
// The most that toFixed and toExponential accept. It is enough to tell an exact tie from a near one.
const EXACT_DIGIT_COUNT = 100;

/**
 * Round half to even, as Python does; toFixed and toExponential round half away from zero.
 * `formatDigits(decimals)` is one of those two, bound to a number.
 */
function roundHalfToEven(formatDigits, decimals) {
  const [exactDigits, exponent] = formatDigits(EXACT_DIGIT_COUNT).split("e");
  const endIndex = exactDigits.indexOf(".") + 1 + decimals;
  const truncated = exactDigits.slice(0, endIndex).replace(/\.$/, "");
  const isTie = /^50*$/.test(exactDigits.slice(endIndex));
  if (!isTie || Number(truncated.at(-1)) % 2 === 1) return formatDigits(decimals);
  return exponent === undefined ? truncated : `${truncated}e${exponent}`;
}

/** Python's `f"{value:,.{decimals}f}"`. */
function formatFixed(value, decimals) {
  const text = roundHalfToEven((digitCount) => value.toFixed(digitCount), decimals);
  return text.replace(/\d+/, (integerPart) => integerPart.replace(/\B(?=(\d{3})+$)/g, ","));
}

/** Return the mantissa, as text, and the exponent of `value` rounded to `significantDigits`. */
function splitScientific(value, significantDigits) {
  const text = roundHalfToEven((digitCount) => value.toExponential(digitCount), significantDigits - 1);
  const [mantissa, exponent] = text.split("e");
  return { mantissa, exponent: Number(exponent) };
}

function stripTrailingZeros(text) {
  return text.includes(".") ? text.replace(/\.?0*$/, "") : text;
}

/** For integers only. */
function formatCount(count) {
  return formatFixed(count, 0);
}

function formatNumber(value, significantDigits = 6) {
  const { mantissa, exponent } = splitScientific(value, significantDigits);
  if (exponent >= -4 && Math.abs(value) < MIN_SCIENTIFIC_MAGNITUDE) {
    return stripTrailingZeros(formatFixed(value, Math.max(0, significantDigits - 1 - exponent)));
  }
  const exponentDigits = String(Math.abs(exponent)).padStart(2, "0");
  return `${stripTrailingZeros(mantissa)}e${exponent < 0 ? "-" : "+"}${exponentDigits}`;
}

function formatPercent(fraction) {
  const isLowerHalf = fraction < 0.5;
  const distance = Math.abs(isLowerHalf ? fraction : 1 - fraction);
  if (distance < FRACTION_TOLERANCE) return isLowerHalf ? "0%" : "100%";
  const { exponent } = splitScientific(100 * distance, 2);
  const significantDigits = isLowerHalf ? 2 : 1;
  return `${formatFixed(100 * fraction, Math.max(0, significantDigits - 1 - exponent))}%`;
}

/** Replace each `{name}` in `template`, which is an entry of the page's messages, with `values[name]`. */
function formatMessage(template, values) {
  return template.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

/** `shortenedTemplate` is the message for more than `maxCount` items. */
function formatList(items, maxCount, shortenedTemplate) {
  const text = items.slice(0, maxCount).join(", ");
  if (items.length <= maxCount) return text;
  return formatMessage(shortenedTemplate, { items: text, count: formatCount(items.length - maxCount) });
}
