-- Times are milliseconds since 1970.
CREATE TABLE approvals (
  id TEXT PRIMARY KEY,
  -- Of the subject, workspace, definition and arguments. Null once no call can join or use it.
  fingerprint TEXT UNIQUE,
  -- A digest, since a subject may hold a NUL.
  subject TEXT NOT NULL,
  -- An ApprovalState, other than EXPIRED.
  state BIGINT NOT NULL,
  expires BIGINT NOT NULL,
  -- An Approval, without its arguments.
  body BLOB NOT NULL,
  arguments TEXT NOT NULL
);
CREATE INDEX approvals_by_state ON approvals (state, expires, subject);
CREATE INDEX approvals_by_expiry ON approvals (expires);

CREATE TABLE api_keys (
  name TEXT PRIMARY KEY,
  -- It rises with each change to any key, in the order of their commits.
  version BIGINT NOT NULL,
  -- A StoredKey.
  body BLOB NOT NULL,
  last_used BIGINT NOT NULL DEFAULT 0
);
CREATE INDEX api_keys_by_version ON api_keys (version);
