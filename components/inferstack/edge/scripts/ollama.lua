-- Keeps Ollama from cutting a long prompt short, which it would do without an error.

-- Its own routes refuse such a prompt if the body says "truncate":false, which the edge adds.
-- Its /v1 routes ignore that member. So a request that may be too long is first put to the native route
-- that Ollama would turn it into, for one token. A prompt that fits is then in the replica's cache.

local function image(url)
    return url and url:gsub("^[^,]*,", '"', 1)
end

local function tool_call(call)
    local arguments = json.text(call.arguments) or ""
    return json.object({
        ["function"] = json.object({ name = call.name, arguments = arguments ~= "" and arguments or nil }),
    })
end

local function thinking(effort)
    return effort == '"none"' and "false" or effort
end

local function chat(messages, tools, effort)
    local written = {}
    for number, message in ipairs(messages) do
        message.images = message.images and json.list(message.images)
        message.tool_calls = message.tool_calls and json.list(message.tool_calls)
        written[number] = json.object(message)
    end
    return "/api/chat", { messages = json.list(written), tools = tools, think = thinking(effort) }
end

local function from_chat(request)
    local messages, tool_names = {}, {}
    for turn in json.items(request.messages) do
        local given = json.members(turn)
        local last = { role = given.role, content = json.is_string(given.content) and given.content or nil }
        for text in json.items(given.content) do
            local part = json.members(text)
            local url = json.members(part.image_url).url or part.image_url
            local media = image(url) or json.members(part.input_audio).data
            last = { role = given.role, content = part.text, images = media and { media } }
            messages[#messages + 1] = last
        end
        if messages[#messages] ~= last then
            messages[#messages + 1] = last
        end
        last.thinking, last.tool_call_id = given.reasoning, given.tool_call_id
        last.tool_name = given.role == '"tool"' and (given.name or tool_names[given.tool_call_id or ""]) or nil
        for text in json.items(given.tool_calls) do
            local call = json.members(text)
            local called = json.members(call["function"])
            tool_names[call.id or ""] = called.name
            last.tool_calls = last.tool_calls or {}
            table.insert(last.tool_calls, tool_call(called))
        end
    end
    return chat(messages, request.tools, json.members(request.reasoning).effort or request.reasoning_effort)
end

local function responses_message(role, content)
    if json.is_string(content) then
        return { role = role, content = content }
    end
    local texts, images = {}, {}
    for text in json.items(content) do
        local part = json.members(text)
        texts[#texts + 1] = part.text and part.text:sub(2, -2)
        images[#images + 1] = image(part.image_url)
    end
    return { role = role, content = '"' .. table.concat(texts) .. '"', images = images }
end

local function from_responses(request)
    local messages, tools, thought = {}, {}, nil
    messages[1] = request.instructions and { role = '"system"', content = request.instructions }
    messages[#messages + 1] = json.is_string(request.input) and { role = '"user"', content = request.input } or nil
    for text in json.items(request.input) do
        local item, last = json.members(text), messages[#messages]
        if item.type == '"reasoning"' then
            thought = item.encrypted_content
        elseif item.type == '"function_call"' then
            if not (last and last.role == '"assistant"') then
                last = { role = '"assistant"' }
                messages[#messages + 1] = last
            end
            last.tool_calls = last.tool_calls or {}
            table.insert(last.tool_calls, tool_call(item))
        elseif item.type == '"function_call_output"' then
            messages[#messages + 1] = responses_message('"tool"', item.output)
        else
            messages[#messages + 1] = responses_message(item.role, item.content)
        end
        last = messages[#messages]
        if thought and item.type ~= '"reasoning"' and last.role == '"assistant"' then
            last.thinking, thought = thought, nil
        end
    end
    for text in json.items(request.tools) do
        local tool = json.members(text)
        local described = { name = tool.name, description = tool.description, parameters = tool.parameters }
        tools[#tools + 1] = json.object({ type = tool.type, ["function"] = json.object(described) })
    end
    return chat(messages, json.list(tools), json.members(request.reasoning).effort)
end

-- The text and the images of a string, or of a list of Anthropic's blocks.
local function from_blocks(role, content)
    if json.is_string(content) then
        return { role = role, content = content }
    end
    local texts, images = {}, {}
    for text in json.items(content) do
        local block = json.members(text)
        texts[#texts + 1] = json.is_string(block.text) and block.text:sub(2, -2) or nil
        images[#images + 1] = block.type == '"image"' and json.members(block.source).data or nil
    end
    return { role = role, content = '"' .. table.concat(texts) .. '"', images = images }
end

local function from_messages(request)
    local messages, tools = { request.system and from_blocks('"system"', request.system) }, {}
    for turn in json.items(request.messages) do
        local given = json.members(turn)
        local message = from_blocks(given.role, given.content)
        for text in json.items(given.content) do
            local block = json.members(text)
            message.thinking = block.thinking or message.thinking
            if block.type == '"tool_result"' then
                messages[#messages + 1] = from_blocks('"tool"', block.content)
            elseif block.type == '"tool_use"' then
                message.tool_calls = message.tool_calls or {}
                local called = json.object({ name = block.name, arguments = block.input })
                table.insert(message.tool_calls, json.object({ ["function"] = called }))
            end
        end
        local empty = message.content == '""' and not (message.tool_calls or message.thinking)
        messages[#messages + 1] = (not empty or message.images and message.images[1]) and message or nil
    end
    for text in json.items(request.tools) do
        local tool = json.members(text)
        local described = { name = tool.name, description = tool.description, parameters = tool.input_schema }
        tools[#tools + 1] = json.object({ type = '"function"', ["function"] = json.object(described) })
    end
    local think = { ['"enabled"'] = "true", ['"disabled"'] = "false" }
    return chat(messages, json.list(tools), think[json.members(request.thinking).type or ""])
end

local NATIVE = {
    ["/v1/messages"] = from_messages,
    ["/v1/chat/completions"] = from_chat,
    ["/v1/responses"] = from_responses,
    ["/v1/completions"] = function(request)
        return "/api/generate", { prompt = request.prompt, suffix = request.suffix }
    end,
    ["/v1/embeddings"] = function(request)
        return "/api/embed", { input = request.input }
    end,
}

-- It goes through the private port, so that it is queued and balanced like any request.
core.register_action("try_length", { "http-req" }, function(txn, port, seconds)
    local request = json.members(txn.sf:req_body())
    local path, native = NATIVE[txn:get_var("txn.route")](request)
    native.model, native.truncate, native.stream, native.options = request.model, "false", "false", '{"num_predict":1}'
    local body, socket = json.object(native), core.tcp()
    socket:settimeout(tonumber(seconds))
    if socket:connect("127.0.0.1", tonumber(port)) then
        socket:send(table.concat({
            "POST " .. path .. " HTTP/1.1",
            "Host: localhost",
            "Connection: close",
            "Authorization: Bearer " .. (txn:get_var("req.bearer") or ""),
            "X-Api-Key: " .. (txn:get_var("req.api_key") or ""),
            "X-Model: " .. txn:get_var("txn.model"),
            "X-Conversation: " .. (txn:get_var("txn.conversation") or 0),
            "Content-Length: " .. #body,
            "",
            body,
        }, "\r\n"))
        local status = tonumber((socket:receive("*l") or ""):match("^HTTP/%S+ (%d+)") or "0")
        local too_long = status >= 400 and (socket:receive("*a") or ""):find("context length", 1, true)
        -- Any other complaint of Ollama's is left for the request itself to meet.
        if too_long or (status >= 200 and status <= 501) then
            txn:set_var("req.length", too_long and "too-long" or "fits")
        end
    end
    socket:close()
end, 2)
