-- Which replica of a provider has the state that a chat has made.
CREATE TABLE placements (
  -- A digest of the provider and the chat.
  id BIGINT PRIMARY KEY,
  -- A digest of the replica.
  replica BIGINT NOT NULL,
  -- When the chat came there, and when the row was written, in milliseconds since 1970.
  since BIGINT NOT NULL,
  updated BIGINT NOT NULL
);
CREATE INDEX placements_by_age ON placements (updated);
