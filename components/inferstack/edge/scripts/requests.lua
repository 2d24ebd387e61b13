-- What the edge does with a body that no rule of HAProxy's can do.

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

local function needs_storage(request)
    return request.previous_response_id or request.conversation or (request.background or "false") ~= "false"
end

core.register_action("judge_request", { "http-req" }, function(txn, most_sequences)
    local request = json.members(txn.sf:req_body())
    local prompts = math.max(prompts_in(request.prompt), prompts_in(request.prompt_embeds))
    if 1.0 * prompts * math.max(copies(request.n), copies(request.best_of)) > tonumber(most_sequences) then
        txn:set_var("req.refusal", "edge:too_many_sequences")
    elseif names_its_media(request.messages) or names_its_media(request.input) then
        txn:set_var("req.refusal", "edge:media_uuid_not_allowed")
    elseif txn:get_var("txn.route") == "/v1/responses" and needs_storage(request) then
        txn:set_var("req.refusal", "edge:responses_not_stored")
    else
        txn:unset_var("req.refusal")
    end
end, 1)

-- No rule can edit a body.
local AddMembers = { id = "add_members", flags = filter.FLT_CFG_FL_HTX }
AddMembers.__index = AddMembers

function AddMembers:new()
    return setmetatable({}, AddMembers)
end

function AddMembers:http_headers(txn, message)
    self.members = not message:is_resp() and txn:get_var("txn.members")
    if self.members then
        filter.register_data_filter(self, message.channel)
    end
end

-- The frontend has waited for the whole body, and the backend has raised its Content-Length.
-- The members go last, where they outrank the client's.
function AddMembers:http_payload(_, message)
    local head, tail = (self.members and message:body() or ""):match("^(.*)(}%s*)$")
    if head then
        message:set(head .. self.members .. tail)
        self.members = nil
    end
end

core.register_filter("add_members", AddMembers, function(class)
    return class
end)
