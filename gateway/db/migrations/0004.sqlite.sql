-- Subjects' secrets and logins, and what logging in needs.
CREATE TABLE secrets (
  kind TEXT NOT NULL,
  -- A digest, since a subject may hold a NUL. Empty: no subject's.
  owner TEXT NOT NULL,
  name TEXT NOT NULL,
  -- What tells two of one name apart, such as the digest of a server's URL.
  target TEXT NOT NULL,
  -- When the row is deleted, in milliseconds since 1970.
  expires BIGINT NOT NULL,
  -- Encrypted, and bound to the first four columns. Its first byte is the format's version.
  body BLOB NOT NULL,
  PRIMARY KEY (owner, kind, name, target)
);
CREATE INDEX secrets_by_target ON secrets (kind, target);
CREATE INDEX secrets_by_expiry ON secrets (expires);
