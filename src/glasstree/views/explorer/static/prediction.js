// Parse a record, route it through the tree and predict, as the Python model does. NaN means missing.

const UNSEEN_FIELD_VALUE = "unseen";
const NUMBER_PATTERN = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;
const INFINITY_PATTERN = /^[+-]?inf(inity)?$/i;
const DATETIME_PATTERN = /^(\d{4}-\d\d-\d\d)(?:[T ](\d\d:\d\d)(?:(:\d\d)(?:\.(\d+))?)?(Z|[+-]\d\d:\d\d)?)?$/;
const COMPACT_DATE_PATTERN = /^(\d{4})(\d\d)(\d\d)$/;
const DURATION_PATTERN = /^(\d+):([0-5]\d)(?::([0-5]\d(?:\.\d+)?))?$/;
const THOUSANDS_POINTS_PATTERN = /^[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?$/;
const SECONDS_PER_HOUR = 3600;
const HOURS_PER_DAY = 24;

// Indices into a split's `conditions`. The surrogates follow the primary condition.
const PRIMARY_CONDITION = 0;
const NO_CONDITION = -1;

/**
 * Return the encoded value of a form field: a number, a level code, or seconds since 1970. Null if invalid.
 * `contract` is the result of `_serialize_contract` in page.py.
 */
function parseFieldValue({ kind, contract }, fieldValue) {
  const text = fieldValue.trim();
  if (text === "") return NaN;
  if (kind === "category") return text === UNSEEN_FIELD_VALUE ? NaN : Number(text);
  const { missingTexts, missingTokens, missingNumbers } = contract;
  if (missingTexts.includes(text) || missingTokens.includes(text.toLowerCase())) return NaN;
  const value = kind === "time" ? parseTime(text, contract) : parseNumber(text, contract);
  return missingNumbers.includes(value) ? NaN : value;
}

function parseNumber(text, { hasDecimalComma, isDuration }) {
  const duration = isDuration && DURATION_PATTERN.exec(text);
  if (duration) return duration[1] * SECONDS_PER_HOUR + duration[2] * 60 + Number(duration[3] ?? 0);
  let literal = text;
  if (hasDecimalComma) {
    literal = (THOUSANDS_POINTS_PATTERN.test(text) ? text.replaceAll(".", "") : text).replace(",", ".");
  }
  if (INFINITY_PATTERN.test(literal)) return literal.startsWith("-") ? -Infinity : Infinity;
  return NUMBER_PATTERN.test(literal) ? Number(literal) : null;
}

/** Parse a date, a datetime or seconds since 1970. A number such as 20240601 is a date. */
function parseTime(text, { zonePolicy, compactDates: [minDate, maxDate], maxSeconds }) {
  if (!NUMBER_PATTERN.test(text)) return parseDatetime(text, zonePolicy);
  const number = Number(text);
  if (number >= minDate && number <= maxDate) {
    return parseDatetime(text.replace(COMPACT_DATE_PATTERN, "$1-$2-$3"), zonePolicy);
  }
  return Math.abs(number) < maxSeconds ? number : null;
}

/** Return an ISO 8601 date or datetime as seconds since 1970, or null if invalid. The default zone is UTC. */
function parseDatetime(text, zonePolicy) {
  const match = DATETIME_PATTERN.exec(text);
  if (!match || zonePolicy === (match[5] ? "forbidden" : "required")) return null;
  const [, date, hourAndMinute = "00:00", seconds = ":00", fractionDigits = "", zone = "Z"] = match;
  const milliseconds = Date.parse(`${date}T${hourAndMinute}${seconds}${zone}`);
  // Date.parse accepts 30 February as a day in March.
  if (Number.isNaN(milliseconds) || !new Date(date).toISOString().startsWith(date)) return null;
  const microseconds = Number(fractionDigits.padEnd(6, "0").slice(0, 6));
  return (milliseconds * 1000 + microseconds) / 1e6;
}

/** Return each feature's value, given a Map from input index to encoded value. */
function computeFeatureValues(features, inputValues) {
  return features.map(({ inputIndex, isHourOfDay }) => {
    const value = inputValues.get(inputIndex) ?? NaN;
    if (!isHourOfDay) return value;
    // The remainder is negative before 1970.
    const signedHour = Math.floor(value / SECONDS_PER_HOUR) % HOURS_PER_DAY;
    return (signedHour + HOURS_PER_DAY) % HOURS_PER_DAY;
  });
}

function satisfiesCondition({ codes, low, high = Infinity }, value) {
  if (codes) return codes.includes(value);
  return (low === undefined || low < value) && value <= high;
}

/** Return the fraction that `value` sends down each branch, or null if it is missing or an unseen level. */
function evaluateCondition({ branchConditions, softWidth }, value) {
  if (Number.isNaN(value)) return null;
  if (softWidth) {
    const lowerBranch = branchConditions.findIndex((condition) => condition?.high !== undefined);
    const distance = value - branchConditions[lowerBranch]?.high;
    if (Math.abs(distance) < softWidth) {
      const upperFraction = 0.5 + (0.5 * distance) / softWidth;
      return branchConditions.map((condition, branch) => {
        if (condition === null) return 0;
        return branch === lowerBranch ? 1 - upperFraction : upperFraction;
      });
    }
  }
  const fractions = branchConditions.map((condition) => (condition && satisfiesCondition(condition, value) ? 1 : 0));
  return fractions.includes(1) ? fractions : null;
}

/** Return the fraction sent down each branch of `split`, and the index of the condition that applied. */
function evaluateSplit({ conditions, missingBranch, weightFractions }, featureValues) {
  for (const [conditionIndex, condition] of conditions.entries()) {
    const branchFractions = evaluateCondition(condition, featureValues[condition.feature]);
    if (branchFractions) return { branchFractions, conditionIndex };
  }
  const branchFractions =
    missingBranch === null ? weightFractions : weightFractions.map((_, branch) => (branch === missingBranch ? 1 : 0));
  return { branchFractions, conditionIndex: NO_CONDITION };
}

/**
 * Return a Map from the id of each node reached, in preorder, to `{ id, fraction, conditionIndex }`.
 * `conditionIndex` identifies the condition of the parent's split that sent the record to the node.
 */
function routeRecord(nodes, featureValues) {
  const visits = new Map();
  const pending = [{ id: 0, fraction: 1, conditionIndex: PRIMARY_CONDITION }];
  while (pending.length > 0) {
    const visit = pending.pop();
    visits.set(visit.id, visit);
    const { split } = nodes[visit.id];
    if (!split) continue;
    const { branchFractions, conditionIndex } = evaluateSplit(split, featureValues);
    for (let branch = branchFractions.length - 1; branch >= 0; branch--) {
      const fraction = visit.fraction * branchFractions[branch];
      if (fraction > 0) pending.push({ id: split.children[branch], fraction, conditionIndex });
    }
  }
  return visits;
}

/** Return the class probabilities, or the one regression value, averaged over the leaves reached. */
function averageLeafValues(nodes, leafVisits) {
  return nodes[leafVisits[0].id].value.map((_, valueIndex) =>
    leafVisits.reduce((sum, { id, fraction }) => sum + fraction * nodes[id].value[valueIndex], 0),
  );
}

/** Return the negated expected cost of predicting each class, with the costs scaled to at most 1. */
function computeUtilities(costMatrix, probabilities) {
  const maxCost = Math.max(...costMatrix.map((row) => Math.max(...row))) || 1;
  return probabilities.map((_, predictedClass) =>
    probabilities.reduce(
      (utility, probability, trueClass) => utility - probability * (costMatrix[trueClass][predictedClass] / maxCost),
      0,
    ),
  );
}

/** Return the index of the predicted class, as `Model.select_classes` does. */
function selectClass({ positiveIndex, threshold, costMatrix, classPriority, tieTolerance }, probabilities) {
  if (positiveIndex !== undefined) {
    return probabilities[positiveIndex] >= threshold ? positiveIndex : 1 - positiveIndex;
  }
  const utilities = costMatrix ? computeUtilities(costMatrix, probabilities) : probabilities;
  const maxUtility = Math.max(...utilities);
  return classPriority.find((classIndex) => utilities[classIndex] >= maxUtility - tieTolerance);
}
