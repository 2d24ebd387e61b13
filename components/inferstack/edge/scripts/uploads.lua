-- Keeps count of the large bodies that are in memory, since each is read whole before it is routed.

local SECONDS_TO_SEND = 5

-- A stream holds its own entry, so that one which ends in any way at all is collected.
local uploads = setmetatable({}, { __mode = "k" })

local function bytes_held()
    local held, now = 0, core.now().sec
    for upload in pairs(uploads) do
        held = held + (now < upload.gone_at and upload.bytes or 0)
    end
    return held
end

core.register_action("begin_upload", { "http-req" }, function(txn, largest, together)
    largest, together = tonumber(largest), tonumber(together)
    local bytes = txn.f:req_hdr("transfer-encoding") and largest or txn.f:req_body_size()
    if bytes > largest then
        return txn:set_var("req.refusal", "edge:request_too_large")
    end
    if bytes_held() + bytes > together then
        collectgarbage()
        if bytes_held() + bytes > together then
            return txn:set_var("req.refusal", "edge:edge_busy")
        end
    end
    local upload = { bytes = bytes, gone_at = math.huge }
    uploads[upload] = true
    txn:set_priv(upload)
    txn:set_var("txn.upload", true)
end, 2)

core.register_action("end_upload", { "http-req" }, function(txn)
    txn:get_priv().bytes = txn.f:req_body_len()
    if txn:get_var("txn.model") then
        txn:unset_var("req.fields") -- it may be a second copy of most of the body
    end
end)

-- Where nothing queues, a body leaves long before its reply begins.
core.register_action("send_upload", { "http-req" }, function(txn)
    txn:get_priv().gone_at = core.now().sec + SECONDS_TO_SEND
end)

core.register_action("forget_upload", { "http-res" }, function(txn)
    uploads[txn:get_priv()] = nil
end)

local MOST_DISCARDED_BYTES = 256 * 2 ^ 20

-- A client that is still sending would see a broken pipe in place of the answer.
core.register_service("refuse_after_body", "http", function(applet)
    local left = MOST_DISCARDED_BYTES
    repeat
        local read = #applet:receive(65536)
        left = left - read
    until read == 0 or left < 0
    local answer = applet:get_var("txn.answer")
    applet:set_status(413)
    applet:add_header("content-type", "application/json")
    applet:add_header("content-length", tostring(#answer))
    applet:start_response()
    applet:send(answer)
end)
