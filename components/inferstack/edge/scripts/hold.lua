-- Holds a request until its pool has a replica. HAProxy ends the action for a client that leaves.

local STEP_MS, GONE_SECONDS = 250, 2

local held, served_at = {}, {}

-- A server that DNS has just named counts as up, as "UP 1/2", before any check. Its pod is still loading.
local function serves(txn, pool)
    if txn.f:nbsrv(pool) == 0 then
        served_at[pool] = nil
        return false
    end
    local now = core.now().sec
    if served_at[pool] ~= now then
        for _, server in pairs(core.backends[pool].servers) do
            if server:get_stats().status == "UP" then
                served_at[pool] = now
                break
            end
        end
    end
    return served_at[pool] == now
end

-- An action that was ended could not take its entry out, so one that has stopped looking is dropped.
local function totals(now)
    local requests, bytes = 0, 0
    for entry in pairs(held) do
        if now - entry.looked > GONE_SECONDS then
            held[entry] = nil
        else
            requests, bytes = requests + 1, bytes + entry.bytes
        end
    end
    return requests, bytes
end

-- The limits are on all pools together, and leave the rest of the edge to the models that are awake.
core.register_action("hold", { "http-req" }, function(txn, pool, seconds, most_requests, most_bytes)
    if serves(txn, pool) then
        return
    end
    local started = core.now().sec
    local entry = { bytes = txn:get_var("txn.upload") and txn:get_priv().bytes or 0, looked = started }
    local requests, bytes = totals(started)
    if requests >= tonumber(most_requests) or (bytes > 0 and bytes + entry.bytes > tonumber(most_bytes)) then
        return txn:set_var("req.no_room", true)
    end
    while not serves(txn, pool) and core.now().sec < started + tonumber(seconds) do
        entry.looked, held[entry] = core.now().sec, true
        core.msleep(STEP_MS)
    end
    held[entry] = nil
end, 4)
