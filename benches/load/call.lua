-- Calls echo with a unit of text repeated to so many bytes, and counts the answers that lack it.
local threads = {}

function setup(thread)
  table.insert(threads, thread)
end

function init(arguments)
  text, wrong = string.rep(arguments[1], math.ceil(arguments[2] / #arguments[1])), 0
  wrk.method = "POST"
  wrk.headers["content-type"] = "application/json"
  wrk.headers["accept"] = "application/json, text/event-stream"
  wrk.headers["mcp-protocol-version"] = "2025-11-25"
  for at = 4, #arguments do
    local name, value = arguments[at]:match("(.-): (.*)")
    wrk.headers[name] = value
  end
  wrk.body = '{"jsonrpc":"2.0","id":1,"method":"tools/call",'
    .. '"params":{' .. arguments[3] .. '"name":"echo","arguments":{"text":"' .. text .. '"}}}'
  expected = '"text":"' .. text .. '"'
  if wrk.headers["toolgate-chat"] == "EACH" then
    local requests, at = {}, 0
    for chat = 1, 1000 do
      wrk.headers["toolgate-chat"] = "chat-" .. chat
      requests[chat] = wrk.format()
    end
    function request()
      at = at % #requests + 1
      return requests[at]
    end
  end
end

function response(status, _, body)
  if status ~= 200 or not body:find(expected, 1, true) then
    wrong = wrong + 1
  end
end

function done(summary, latency)
  local errors = summary.errors
  local failed = threads[1]:get("wrong") + errors.connect + errors.read + errors.write + errors.timeout
  print(string.format("[%d, %d, %d]", summary.requests, failed, latency:percentile(50)))
end
