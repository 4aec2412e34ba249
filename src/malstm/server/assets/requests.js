
const getById = (id) => document.getElementById(id);

class RequestError extends Error {
  // `status` is undefined if no response arrived.
  constructor(message, status) {
    super(message);
    this.status = status;
  }

  get isRetryable() {
    return ![400, 401, 413, 422].includes(this.status);
  }
}

function getRequestHeaders() {
  const key = getById("key").value.trim();
  return {
    "Content-Type": "application/json",
    // fetch throws on other characters, and no valid key has them.
    ...(/^[!-~]+$/.test(key) && { Authorization: `Bearer ${key}` }),
  };
}

// `body` is undefined if the response is not JSON, as with a proxy's error page.
function formatHttpError(status, body, hasKey) {
  if (status === 401) return hasKey ? "That API key is incorrect." : "Enter the API key above.";
  if (status === 429) return "Too many requests (HTTP 429). Wait a moment.";
  if (typeof body?.error?.message === "string") return body.error.message;
  if (status === 413) return "The request is too large for a proxy in front of this server (HTTP 413).";
  if (status >= 500) return `The server is unavailable (HTTP ${status}).`;
  return `The server sent an unexpected response (HTTP ${status}).`;
}

// Also reveals the API key's field if the server asks for a key.
function createHttpError(status, body) {
  if (status === 401) getById("sign-in").hidden = false;
  return new RequestError(formatHttpError(status, body, getById("key").value.trim() !== ""), status);
}
