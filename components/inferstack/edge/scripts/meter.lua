-- Counts the tokens that engines report in their replies.

local EVENT_BYTES = 512
local BYTES_PER_TOKEN = 4
local FREE = { ["/tokenize"] = true, ["/detokenize"] = true, ["/v1/messages/count_tokens"] = true, ["/api/show"] = true }

local totals = {} -- by key and model: input and output
local buckets = {} -- by key: what is left of tokensPerMinute, and when that was

local function bucket_of(key, rate)
    local time = core.now()
    local now = time.sec + time.usec / 1e6
    local bucket = buckets[key] or { left = rate, at = now }
    bucket.left, bucket.at = math.min(rate, bucket.left + (now - bucket.at) * rate / 60), now
    buckets[key] = bucket
    return bucket
end

core.register_action("check_tokens", { "http-req" }, function(txn)
    local rate = txn:get_var("txn.token_rate")
    local left = bucket_of(txn:get_var("txn.key"), rate).left
    if left < 1 then
        txn:set_var("req.wait", math.ceil((1 - left) * 60 / rate))
    end
end)

-- OpenAI's streams report usage only on request, in one more event, which is then kept from the client.
core.register_action("ask_for_usage", { "http-req" }, function(txn)
    local request = json.members(txn.sf:req_body())
    -- vLLM takes 1 and "yes" for true as well.
    if request.stream and request.stream ~= "true" and request.stream ~= "false" then
        txn:set_var("req.odd_stream", true)
    elseif request.stream == "true" and json.members(request.stream_options).include_usage ~= "true" then
        txn:set_var("txn.members", (txn:get_var("txn.members") or "") .. ',"stream_options":{"include_usage":true}')
        txn:set_var("txn.hide_usage", true)
    end
end)

local function count(text)
    return math.tointeger(tonumber(text or ""))
end

-- Input and output. Only the places where an API puts them are read, since a caller can echo anything deeper.
local function usage_in(text)
    local reply = json.members(text)
    if reply.prompt_eval_count or reply.eval_count then
        return count(reply.prompt_eval_count), count(reply.eval_count)
    end
    local usage = json.members(reply.usage or json.members(reply.response or reply.message).usage)
    local input = count(usage.prompt_tokens or usage.input_tokens or usage.total_tokens)
    -- Anthropic's API leaves these out of the input.
    local cached = (count(usage.cache_read_input_tokens) or 0) + (count(usage.cache_creation_input_tokens) or 0)
    return input and input + cached, count(usage.completion_tokens or usage.output_tokens)
end

local Meter = { id = "meter", flags = filter.FLT_CFG_FL_HTX }
Meter.__index = Meter

function Meter:new()
    return setmetatable({ context = self.context, events = 0, bytes = 0 }, Meter)
end

function Meter:http_headers(txn, message)
    if not message:is_resp() then
        local route = txn:get_var("txn.route")
        self.request_bytes = route and not FREE[route] and txn.f:req_body_len()
    elseif self.request_bytes and txn.f:status() >= 400 then
        self.request_bytes = nil
    elseif self.request_bytes then
        local kind = txn.f:res_hdr("content-type") or ""
        self.outline = not (kind:find("event-stream", 1, true) or kind:find("ndjson", 1, true)) and json.outline()
        self.hides = txn:get_var("txn.hide_usage")
        self.separator = kind:find("ndjson", 1, true) and "\n" or "\n\n"
        filter.register_data_filter(self, message.channel)
    end
end

local function line_around(text, at)
    local first = at
    while first > 1 and text:byte(first - 1) ~= 10 do
        first = first - 1
    end
    return first, text:find("\n", at, true) or #text
end

-- The place of the last member that may report tokens. In a string its quote would be escaped.
local function last_report(text)
    local found, at = nil, text:find('usage"', 1, true)
    while at do
        found = text:find("^%s*:%s*{", at + 6) and at or found
        at = text:find('usage"', at + 6, true)
    end
    at = text:find('eval_count"', found or 1, true)
    while at do
        found, at = at, text:find('eval_count"', at + 11, true)
    end
    return found
end

-- A stream is passed on in whole events, so that none is seen in halves.
function Meter:events_in(text, message)
    local length, at = 0, text:find(self.separator, 1, true)
    while at do
        length, self.events = at + #self.separator - 1, self.events + 1
        at = text:find(self.separator, length + 1, true)
    end
    if message:eom() or (length == 0 and message:is_full()) then
        length = #text
    end
    if self.bytes == 0 and (text:find('^data:%s*{%s*"error"') or text:find("^event:%s*error")) then
        self.request_bytes = nil
    end
    self.bytes = self.bytes + length
    at = last_report(length < #text and text:sub(1, length) or text)
    if not at then
        return length
    end
    local first, last = line_around(text, at)
    local line = text:sub(first, last):gsub("^data:", "")
    self.report = line
    if not self.first_report then
        local opening = text:find('"message_start"', 1, true)
        self.first_report = opening and text:sub(line_around(text, opening)):gsub("^data:", "") or ""
    end
    if self.hides and line:find('"choices"%s*:%s*%[%s*%]') then
        local hidden = math.min(last + 1, length) - first + 1
        message:remove(first - 1, hidden)
        return length - hidden
    end
    return length
end

function Meter:http_payload(_, message)
    local text = message:body()
    if text and self.outline then
        self.outline:read(text)
    elseif text then
        return self:events_in(text, message)
    end
end

-- A reply that was cut short is charged by estimate: its request by size, and a token for each event, or more
-- for long ones.
function Meter:tokens(txn)
    local report = self.outline and self.outline:text() or self.report
    local input, output = usage_in(report)
    -- Anthropic's first event has the input, and a count of the output that is yet to grow.
    if (input or output) and report ~= self.first_report then
        return input or usage_in(self.first_report) or 0, output or 0
    end
    local guess = self.request_bytes // BYTES_PER_TOKEN
    txn:set_var("txn.estimated", "true")
    return input or (self.context > 0 and math.min(guess, self.context) or guess),
        math.max(self.events, (self.bytes - self.events * EVENT_BYTES) // BYTES_PER_TOKEN)
end

function Meter:end_analyze(txn, channel)
    -- Nothing is charged for a request that reached no replica, or that the edge had to answer itself.
    local failed = (txn.f:status() or 0) >= 500
    if not (channel:is_resp() and self.request_bytes and txn.f:srv_name()) or (failed and not self.separator) then
        return
    end
    local input, output = self:tokens(txn)
    local key, rate = txn:get_var("txn.key"), txn:get_var("txn.token_rate")
    local series = key .. " " .. txn:get_var("txn.model")
    local total = totals[series] or { 0, 0 }
    totals[series], total[1], total[2] = total, total[1] + input, total[2] + output
    txn:set_var("txn.input_tokens", input)
    txn:set_var("txn.output_tokens", output)
    if rate then
        local bucket = bucket_of(key, rate)
        bucket.left = bucket.left - input - output
    end
end

core.register_filter("meter", Meter, function(class, arguments)
    class.context = tonumber(arguments[1])
    return class
end)

-- HAProxy's own exporter answers /metrics, and this puts the totals before its text.
local Metrics = { id = "token_metrics", flags = filter.FLT_CFG_FL_HTX }
Metrics.__index = Metrics

local labels = {}

function Metrics:new()
    return setmetatable({}, Metrics)
end

function Metrics:http_headers(txn, message)
    if not message:is_resp() then
        self.wanted = txn.f:path() == "/metrics"
    elseif self.wanted and txn.f:status() == 200 then
        filter.register_data_filter(self, message.channel)
    end
end

function Metrics:http_payload(_, message)
    local lines = {}
    for index, kind in ipairs({ "input", "output" }) do
        local name = "inferstack_" .. kind .. "_tokens_total"
        lines[#lines + 1] = "# HELP " .. name .. " The " .. kind .. " tokens that the edge has counted.\n"
        lines[#lines + 1] = "# TYPE " .. name .. " counter\n"
        for _, each in ipairs(labels) do
            lines[#lines + 1] = name .. each.text .. (totals[each.series] or { 0, 0 })[index] .. "\n"
        end
    end
    message:prepend(table.concat(lines))
    filter.unregister_data_filter(self, message.channel)
end

core.register_filter("token_metrics", Metrics, function(class, arguments)
    for line in io.lines(arguments[1]) do
        local series, key, model = line:match("^((%S+) %S+) (.*)$")
        labels[#labels + 1] = { series = series, text = '{key="' .. key .. '",model="' .. model .. '"} ' }
    end
    return class
end)
