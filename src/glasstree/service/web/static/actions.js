// Requests to the JSON API, and what the user is told when they fail. Every change carries a CSRF token in a
// header, which a page on another origin cannot send.

const REQUEST_TIMEOUT_MILLISECONDS = 30_000;

export const findElement = (selector) => document.querySelector(selector);
export const findElements = (selector) => [...document.querySelectorAll(selector)];

const translations = JSON.parse(document.body.dataset.translations);

/** Return `message`, a string literal, in the page's language, with `values` in its placeholders. */
export function translate(message, values = {}) {
  return (translations[message] ?? message).replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

/** `status` is null if there was no response. */
class RequestError extends Error {
  constructor(message, status = null) {
    super(message);
    this.status = status;
  }

  /** After a 4xx status nothing was saved. Any other failure may have come after the commit. */
  get isRejection() {
    return this.status >= 400 && this.status < 500;
  }

  /** 403 means that the CSRF token is that of an earlier session. */
  get needsLogin() {
    return this.status === 401 || this.status === 403;
  }
}

/** Return the response's JSON, or throw a RequestError. `options` are those of fetch. */
export async function sendRequest(method, path, body, options = {}) {
  const headers = { "Content-Type": "application/json", "X-CSRF-Token": document.body.dataset.csrfToken };
  let response;
  try {
    response = await fetch(path, {
      ...options,
      method,
      body: JSON.stringify(body),
      headers: { ...headers, ...options.headers },
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MILLISECONDS),
    });
  } catch {
    throw new RequestError(
      translate("The service did not respond. It may be restarting, or your connection may be down."),
    );
  }
  const { ok, status } = response;
  const responseBody = await response.json().catch(() => null); // A proxy's error page is not JSON.
  if (ok && responseBody) return responseBody;
  const fallbackMessage = translate(
    "The service may be restarting or unreachable: the response, with status {status}, did not come from it.",
    { status },
  );
  throw new RequestError(responseBody?.error ?? fallbackMessage, status);
}

// Actions

let lastAction = Promise.resolve();
let isNavigating = false;

export const isPageLeaving = () => isNavigating;

/** Load `url`, or reload the page. The promise never settles, so no later action runs on this page. */
export function navigateTo(url) {
  isNavigating = true;
  if (url) location.assign(url);
  else location.reload();
  return new Promise(() => {});
}

/** Run `action` after all earlier ones, so that their requests cannot overtake each other. It must not throw. */
export function enqueueAction(action) {
  lastAction = lastAction.then(action);
}

/**
 * Run `steps` in order, after all earlier actions. If one fails, show why, and offer to resume from that step.
 *
 * A step has `run`, an async function that is safe to repeat. A step that saves something has a `subject`,
 * such as "your verdict". Any other has a `purpose`, such as "open the next case".
 */
export function runAction(...steps) {
  enqueueAction(async () => {
    findElement("#error-message").hidden = true;
    for (const [index, step] of steps.entries()) {
      try {
        await step.run();
      } catch (error) {
        if (error instanceof RequestError) showFailure(error, steps.slice(index));
        else reportError(error);
        return;
      }
    }
  });
}

function formatFailure(error, { subject, purpose, mayHaveBeenSaved }) {
  const cause = error.needsLogin
    ? translate("Your login has expired or ended. Log in again to retry.")
    : error.message;
  const values = { subject, purpose, cause };
  if (!subject) return translate("Could not {purpose}. {cause}", values);
  if (!error.isRejection) {
    return translate("It is not known whether {subject} was saved. {cause} Retrying cannot save it twice.", values);
  }
  if (mayHaveBeenSaved) {
    return translate("This attempt changed nothing, but an earlier one may have saved {subject}. {cause}", values);
  }
  const message = translate("{subject} was not saved. {cause}", values);
  return message[0].toUpperCase() + message.slice(1);
}

function showFailure(error, [failedStep, ...laterSteps]) {
  const message = formatFailure(error, failedStep);
  const mayHaveBeenSaved = failedStep.mayHaveBeenSaved || !error.isRejection;
  const retry = () => runAction({ ...failedStep, mayHaveBeenSaved }, ...laterSteps);
  if (error.needsLogin) {
    const logIn = () => openLoginDialog(message, retry);
    showError(message, translate("Log in"), logIn);
    logIn();
  } else if (!error.isRejection) {
    showError(message, translate("Retry"), retry);
  } else if (error.status === 404 || error.status === 409) {
    showError(message, translate("Reload the page"), () => location.reload());
  } else {
    showError(message);
  }
}

function showError(message, buttonLabel = "", onClick = null) {
  const errorElement = findElement("#error-message");
  const button = errorElement.querySelector("button");
  errorElement.querySelector("span").textContent = message;
  Object.assign(button, { textContent: buttonLabel, hidden: !buttonLabel, onclick: onClick });
  errorElement.hidden = false;
  errorElement.scrollIntoView({ block: "nearest" });
}

/** Call `listener` instead of the default action on an event of `element`, if that exists. */
export function addListener(element, eventType, listener) {
  element?.addEventListener(eventType, (event) => {
    event.preventDefault();
    listener(event);
  });
}

// Confirmations

export function showNotice(text) {
  findElement("#notice span").textContent = text;
  findElement("#notice").hidden = false;
}

/** Store a confirmation for the next page to show. `details` are for that page's own script. */
export function storeNotice(text, details = {}) {
  sessionStorage.notice = JSON.stringify({ text, ...details });
}

/** Show the previous page's confirmation, if there is one, and return it. */
export function showStoredNotice() {
  const notice = JSON.parse(sessionStorage.notice ?? "null");
  delete sessionStorage.notice;
  if (notice) showNotice(notice.text);
  return notice;
}

// Logging in

/** Handle the login form, on the login page or in the dialog, and call `onSuccess` after each login. */
export function handleLoginForm(onSuccess) {
  findElement("#login-form").onsubmit = async (event) => {
    event.preventDefault();
    const tokenInput = findElement("#token");
    // A header cannot hold other characters, and no valid token does.
    const token = tokenInput.value.trim().replace(/[^!-~]/g, "?");
    const body = { name: findElement("#user-name").value.trim() };
    try {
      const session = await sendRequest("POST", "/login", body, { headers: { Authorization: `Bearer ${token}` } });
      document.body.dataset.csrfToken = session.csrf_token;
      tokenInput.value = "";
      onSuccess();
    } catch (error) {
      const message = translate("You were not logged in. {cause}", { cause: error.message });
      Object.assign(findElement("#login-message"), { textContent: message, hidden: false });
    }
  };
}

/** Log in without leaving the page, so that nothing typed on it is lost. */
function openLoginDialog(message, onSuccess) {
  const dialog = findElement("#login-dialog");
  Object.assign(findElement("#login-message"), { textContent: message, hidden: false });
  handleLoginForm(() => {
    dialog.close();
    onSuccess();
  });
  dialog.showModal();
  findElement("#token").focus();
}
