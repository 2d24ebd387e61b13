-- What the public port does with a body that no rule of HAProxy's can do.

local MOST_DISCARDED_BYTES = 256 * 2 ^ 20

-- A client that is still sending would see a broken pipe in place of the answer.
core.register_service("refuse_after_body", "http", function(applet)
    local left = MOST_DISCARDED_BYTES
    repeat
        local read = #applet:receive(65536)
        left = left - read
    until read == 0 or left < 0
    local answer = applet:get_var("txn.too_large")
    applet:set_status(413)
    applet:add_header("content-type", "application/json")
    applet:add_header("content-length", tostring(#answer))
    applet:start_response()
    applet:send(answer)
end)

local function prompts_in(prompt)
    local count = 0
    for item in json.items(prompt) do
        if not item:find('^["%[]') then
            return 1 -- the tokens of one prompt
        end
        count = count + 1
    end
    return math.max(count, 1)
end

-- vLLM takes a number in quotes too. What cannot be read counts as too many.
local function copies(value)
    return math.max(1, value and (tonumber(json.text(value) or value) or math.huge) or 1)
end

local function names_its_media(turns)
    for turn in json.items(turns) do
        local message = json.members(turn)
        for _, key in ipairs({ "content", "output" }) do
            for part in json.items(message[key]) do
                if json.members(part).uuid then
                    return true
                end
            end
        end
    end
    return false
end

-- Sets req.verdict last, so that a body on which this fails is refused.
core.register_action("judge_request", { "http-req" }, function(txn, most_sequences)
    local request, verdict = json.members(txn.sf:req_body()), "allowed"
    local prompts = math.max(prompts_in(request.prompt), prompts_in(request.prompt_embeds))
    if 1.0 * prompts * math.max(copies(request.n), copies(request.best_of)) > tonumber(most_sequences) then
        verdict = "too-many"
    elseif names_its_media(request.messages) or names_its_media(request.input) then
        verdict = "uuid"
    end
    txn:set_var("req.verdict", verdict)
end, 1)
