-- Holds a request until its pool has a replica. HAProxy ends the action for a client that leaves.

local STEP_MS = 250

core.register_action("hold", { "http-req" }, function(txn, pool, seconds)
    local deadline = core.now().sec + tonumber(seconds)
    while txn.f:nbsrv(pool) == 0 and core.now().sec < deadline do
        core.msleep(STEP_MS)
    end
end, 2)
