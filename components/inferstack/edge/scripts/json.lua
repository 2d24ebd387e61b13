-- Takes JSON apart one level at a time. Values stay as the client wrote them, so nothing is encoded again.
-- The frontend has checked that quotes and brackets balance.

json = {}

local ESCAPES = { b = "\b", f = "\f", n = "\n", r = "\r", t = "\t" }

local function string_end(text, at)
    repeat
        at = text:find('["\\]', at + 1)
        local escaped = text:sub(at, at) == "\\"
        at = escaped and at + 1 or at
    until not escaped
    return at
end

local function value_end(text, at)
    if not text:find('^["{%[]', at) then
        return text:find('[%s,:"{}%[%]]', at) - 1
    end
    local depth = 0
    repeat
        at = text:find('["{}%[%]]', at)
        local mark = text:sub(at, at)
        if mark == '"' then
            at = string_end(text, at)
        else
            depth = depth + ((mark == "{" or mark == "[") and 1 or -1)
        end
        at = at + 1
    until depth == 0
    return at - 1
end

-- An iterator over what a list or an object holds, keys included. It is empty for anything else.
local function contents(text, opening)
    local at = text and select(2, text:find("^[\xef\xbb\xbf%s]*%" .. opening))
    return function()
        at = at and text:find("[^%s,:]", at + 1)
        if at and not text:find("^[}%]]", at) then
            local first = at
            at = value_end(text, at)
            return text:sub(first, at)
        end
    end
end

function json.items(text)
    return contents(text, "[")
end

-- An object's members by key, without those that are null. The last of a repeated key counts.
function json.members(text)
    local members, following = {}, contents(text, "{")
    for key in following do
        local value = following()
        members[json.text(key) or ""] = value ~= "null" and value or nil
    end
    return members
end

function json.is_string(text)
    return text ~= nil and text:sub(1, 1) == '"'
end

-- What a string says. Only ASCII is unescaped: other \u escapes stay, as they are valid in JSON within JSON.
function json.text(text)
    if not json.is_string(text) then
        return nil
    end
    return (text:sub(2, -2):gsub("\\(.)(%x?%x?%x?%x?)", function(letter, digits)
        if letter ~= "u" then
            return (ESCAPES[letter] or letter) .. digits
        end
        local code = tonumber(digits, 16)
        return code and code < 128 and string.char(code) or nil
    end))
end

-- `members` maps plain keys to JSON.
function json.object(members)
    local written = {}
    for key, value in pairs(members) do
        written[#written + 1] = '"' .. key .. '":' .. value
    end
    return "{" .. table.concat(written, ",") .. "}"
end

function json.list(items)
    return "[" .. table.concat(items, ",") .. "]"
end

-- Reads a document in pieces, and keeps its top two levels. However long a reply is, those are short.
local Outline = {}
Outline.__index = Outline

function json.outline()
    return setmetatable({ depth = 0, kept = {}, skip = 0 }, Outline)
end

function Outline:read(text)
    local at, from, depth, quoted = 1 + self.skip, 1, self.depth, self.quoted
    while true do
        local found = text:find(quoted and '["\\]' or '["{}%[%]]', at)
        if not found then
            break
        end
        local mark = text:byte(found)
        at = found + (mark == 92 and 2 or 1)
        if mark == 34 then
            quoted = not quoted
        elseif mark == 123 or mark == 91 then
            depth = depth + 1
            self.kept[#self.kept + 1] = depth == 3 and text:sub(from, found) or nil
        elseif mark ~= 92 then
            from, depth = depth == 3 and found or from, depth - 1
        end
    end
    self.kept[#self.kept + 1] = depth < 3 and text:sub(from) or nil
    self.depth, self.quoted, self.skip = depth, quoted, math.max(0, at - #text - 1)
end

-- Nothing, where the document did not end.
function Outline:text()
    return self.depth == 0 and not self.quoted and table.concat(self.kept) or nil
end
