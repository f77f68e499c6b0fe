-- Which replica of a provider has the state that a chat has made.
CREATE TABLE placements (
  -- A digest of the provider and the chat.
  id BIGINT PRIMARY KEY,
  -- A digest of the replica.
  replica BIGINT NOT NULL,
  -- In milliseconds since 1970.
  updated BIGINT NOT NULL
);
CREATE INDEX placements_by_age ON placements (updated);
