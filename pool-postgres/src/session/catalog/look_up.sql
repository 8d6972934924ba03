-- The definitions of the names in `asked`, a row each: the name's place, the kinds of use for which
-- the row holds (Read, Insert, Update, Delete, X for DDL), what it says, and up to three details.
--
-- Stored expressions are searched in their node-tree form. pg_get_viewdef and its kin would lock the
-- tables, and so wait behind a migration. Objects below oid 16384 are the server's own.
WITH RECURSIVE
asked (place, kind, schema, name) AS (VALUES {names}),
relations AS (
    SELECT place, c.oid, relkind, reltype, nspname, relpersistence
    FROM asked JOIN pg_class c ON relname = name::name JOIN pg_namespace n ON n.oid = relnamespace
    WHERE kind = 'table' AND c.oid >= 16384 AND CASE WHEN relpersistence = 't'
        THEN n.oid = pg_my_temp_schema() AND coalesce(schema, nspname) IN (nspname, 'pg_temp')
        ELSE nspname = coalesce(schema, nspname) END
),
-- A statement on a table also runs on its partitions and children.
family AS (
    SELECT place, oid, relkind = 'm' AS is_stored, relkind = 'p' AS moves_rows FROM relations
    UNION SELECT place, inhrelid, false, moves_rows FROM family JOIN pg_inherits ON inhparent = oid
),
triggers AS (
    SELECT place, tgfoid, tgconstrrelid, tgqual,
        CASE WHEN tgtype & 4 > 0 THEN 'I' ELSE '' END
        || CASE WHEN tgtype & 16 > 0 OR moves_rows THEN 'U' ELSE '' END
        || CASE WHEN tgtype & 40 > 0 THEN 'D' ELSE '' END AS used
    FROM family f JOIN pg_trigger ON tgrelid = f.oid WHERE tgenabled <> 'D'
),
types AS (
    SELECT place, t.oid, typrelid, typelem, typbasetype, typdefaultbin, nspname
    FROM asked JOIN pg_type t ON typname = name::name JOIN pg_namespace n ON n.oid = typnamespace
    WHERE kind = 'type' AND t.oid >= 16384 AND nspname NOT LIKE 'pg!_temp%' ESCAPE '!'
        AND nspname = coalesce(schema, nspname)
),
functions AS (
    SELECT place, p.oid, p.xmin, prosrc, proargnames, proargdefaults, proargtypes, prorettype,
        provolatile, proconfig, lanname, extname,
        {is_harmless} AS is_harmless,
        CASE WHEN prosrc = '' THEN to_jsonb(p) ->> 'prosqlbody' END AS body
    FROM asked JOIN pg_proc p ON proname = name::name JOIN pg_namespace n ON n.oid = pronamespace
        {function_details}
    WHERE kind = 'function' AND nspname NOT LIKE 'pg!_temp%' ESCAPE '!'
        AND nspname = coalesce(schema, nspname)
),
own_functions AS (SELECT * FROM functions WHERE oid >= 16384),
whole_database AS (SELECT place FROM asked WHERE kind = 'database'),
-- `passes` is how the tree uses the tables in it; `=` is as its own object is used.
trees (place, used, passes, tree) AS (
    SELECT place,
        CASE WHEN is_stored THEN 'X' WHEN ev_type = '2' THEN 'U' WHEN ev_type = '3' THEN 'I'
            WHEN ev_type = '4' THEN 'D' ELSE 'RIUDX' END,
        CASE WHEN is_stored THEN 'R' WHEN ev_type = '1' THEN '=' ELSE 'RIUD' END,
        ev_action::text || ev_qual::text
    FROM family f JOIN pg_rewrite ON ev_class = f.oid
    UNION ALL SELECT place, 'RIUD', 'R', concat(polqual::text, polwithcheck::text)
    FROM family f JOIN pg_policy ON polrelid = f.oid
    UNION ALL SELECT place, CASE WHEN attgenerated = '' THEN 'IX' ELSE 'IUX' END, 'R', adbin::text
    FROM family f JOIN pg_attrdef ON adrelid = f.oid
        JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    UNION ALL SELECT place, 'IUX', 'R', conbin::text
    FROM family f JOIN pg_constraint ON conrelid = f.oid WHERE conbin IS NOT NULL
    UNION ALL SELECT place, 'IUX', 'R', concat(indexprs::text, indpred::text)
    FROM family f JOIN pg_index ON indrelid = f.oid WHERE indexprs IS NOT NULL OR indpred IS NOT NULL
    UNION ALL SELECT place, 'IUX', 'R', partexprs::text
    FROM family f JOIN pg_partitioned_table ON partrelid = f.oid
    UNION ALL SELECT place, used, 'R', tgqual::text FROM triggers WHERE tgqual IS NOT NULL
    UNION ALL SELECT place, 'RIUDX', 'R', conbin::text FROM types t JOIN pg_constraint ON contypid = t.oid
    UNION ALL SELECT place, 'RIUDX', 'R', typdefaultbin::text FROM types
    UNION ALL SELECT place, 'RIUDX', 'R', proargdefaults::text FROM own_functions WHERE NOT is_harmless
    UNION ALL SELECT place, 'RIUDX', CASE WHEN body ~ ':commandType [2-5]' THEN 'RIUD' ELSE 'R' END, body
    FROM own_functions WHERE NOT is_harmless
),
nodes AS (
    SELECT DISTINCT place, used, passes, found[1] AS field, found[2]::oid AS target
    FROM trees, regexp_matches(tree, ':(funcid|opfuncid|aggfnoid|winfnoid|relid|resulttype) ([0-9]+)', 'g') found
),
calls (place, used, target) AS (
    SELECT place, used, target FROM nodes WHERE field NOT IN ('relid', 'resulttype')
    UNION SELECT place, used, tgfoid FROM triggers WHERE tgfoid >= 16384
    UNION SELECT place, 'RIUDX',
        unnest(ARRAY[aggtransfn, aggfinalfn, aggcombinefn, aggmtransfn, aggminvtransfn, aggmfinalfn]::oid[])
    FROM own_functions f JOIN pg_aggregate ON aggfnoid = f.oid
    UNION SELECT place, 'RIUDX', oprcode::oid
    FROM asked JOIN pg_operator o ON oprname = name::name WHERE kind = 'operator' AND o.oid >= 16384
    -- A function of a table's row can be called as if it were a column.
    UNION SELECT place, 'RIUDX', p.oid
    FROM relations JOIN pg_depend ON refclassid = 'pg_type'::regclass AND refobjid = reltype
        JOIN pg_proc p ON p.oid = objid AND classid = 'pg_proc'::regclass
    WHERE proargtypes[0] = reltype AND pronargs - pronargdefaults <= 1
    -- IN, USING, DISTINCT, ORDER BY and LIKE use these without naming them.
    UNION SELECT place, 'R', oprcode::oid FROM whole_database, pg_operator o
    WHERE o.oid >= 16384 AND oprname IN ('=', '<>', '<', '>', '<=', '>=', '~~', '~~*', '!~~', '!~~*')
    UNION SELECT place, 'R', castfunc FROM whole_database, pg_cast c WHERE c.oid >= 16384
    -- TRUNCATE .. CASCADE can reach any table that has a foreign key.
    UNION SELECT place, 'D', tgfoid FROM whole_database, pg_trigger
    WHERE tgtype & 32 > 0 AND tgenabled <> 'D'
        AND EXISTS (SELECT FROM pg_constraint WHERE conrelid = tgrelid AND contype = 'f')
    UNION SELECT place, 'X', evtfoid FROM whole_database, pg_event_trigger
    WHERE evtenabled <> 'D' AND evtevent <> 'login'
),
used_types (place, used, target) AS (
    SELECT place, used, target FROM nodes WHERE field = 'resulttype'
    UNION SELECT place, 'IUX', atttypid FROM relations r JOIN pg_attribute ON attrelid = r.oid
    WHERE atttypid >= 16384
    UNION SELECT place, 'RIUDX', atttypid FROM types JOIN pg_attribute ON attrelid = typrelid
    WHERE atttypid >= 16384
    UNION SELECT place, 'RIUDX', unnest(ARRAY[typelem, typbasetype]) FROM types
    UNION SELECT place, 'RIUDX', unnest(proargtypes::oid[] || prorettype) FROM own_functions
    WHERE NOT is_harmless
)
SELECT place, 'R', 'version', concat_ws(' ', oid, nspname, (
    SELECT sum(hashtext(concat_ws(' ', attnum, attname, atttypid, atttypmod, attcollation)))
    FROM pg_attribute WHERE attrelid = x.columns_of AND attnum > 0
)), NULL, NULL
FROM (
    SELECT place, oid, nspname, oid FROM relations WHERE relpersistence <> 't'
    UNION ALL SELECT place, oid, nspname, typrelid FROM types
) x (place, oid, nspname, columns_of)
UNION ALL SELECT place, 'R', 'version', sum(hashtext(concat_ws(' ', oid, xmin)))::text, NULL, NULL
FROM own_functions GROUP BY place
UNION ALL SELECT place, 'R', 'version', sum(o.oid::int8)::text, NULL, NULL
FROM asked JOIN pg_operator o ON oprname = name::name WHERE kind = 'operator' AND o.oid >= 16384 GROUP BY place
UNION ALL SELECT place, 'R', 'version', concat_ws(' ',
    (SELECT sum(hashtext(concat_ws(' ', oid, enumlabel))) FROM pg_enum),
    (SELECT sum(oid::int8) FROM pg_cast WHERE oid >= 16384),
    (SELECT sum(oid::int8 + xmin::text::int8) FROM (
        SELECT oid, xmin FROM pg_ts_config UNION ALL SELECT oid, xmin FROM pg_ts_dict
        UNION ALL SELECT oid, xmin FROM pg_collation
    ) x WHERE oid >= 16384)), NULL, NULL
FROM whole_database
UNION ALL SELECT place, 'R', 'login', (
    SELECT sum(hashtext(concat_ws(' ', setdatabase, setrole, setconfig)))::text FROM pg_db_role_setting
    WHERE setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        AND setrole IN (0, (SELECT usesysid FROM pg_stat_get_activity(pg_backend_pid())))), NULL, NULL
FROM whole_database
UNION ALL SELECT place, 'R', 'cached sequences', NULL, NULL, NULL
FROM whole_database WHERE EXISTS (SELECT FROM pg_sequence WHERE seqcache > 1)
UNION ALL SELECT DISTINCT place, 'RIUDX', 'built-in', is_harmless::text, NULL, NULL FROM functions WHERE oid < 16384
UNION ALL SELECT DISTINCT place, 'RIUDX',
    CASE WHEN lanname IN ('sql', 'plpgsql') THEN 'code'
        WHEN extname = 'dblink' OR lanname = 'c' AND provolatile <> 'v' THEN 'hidden' ELSE 'foreign' END,
    prosrc, array_to_string(proargnames, ','), provolatile::text
FROM own_functions WHERE NOT is_harmless AND body IS NULL AND prosrc <> 'aggregate_dummy'
-- What the tree of a parsed body does not tell: its label, and keywords such as CURRENT_USER.
UNION ALL SELECT place, 'RIUDX', 'code',
    CASE WHEN body ~ 'SQLVALUEFUNCTION' THEN 'SELECT CURRENT_USER' END, NULL, provolatile::text
FROM own_functions WHERE NOT is_harmless AND body IS NOT NULL
UNION ALL SELECT DISTINCT place, 'RIUDX', 'routine', lanname::text, NULL, NULL
FROM own_functions WHERE NOT is_harmless AND lanname IN ('sql', 'plpgsql')
-- The server itself plans anew under another search path.
UNION ALL SELECT DISTINCT place, 'RIUDX', 'setting', split_part(setting, '=', 1), NULL, NULL
FROM own_functions, unnest(proconfig) setting WHERE NOT is_harmless AND setting !~ '^search_path='
UNION ALL SELECT DISTINCT place, 'R', 'row function', nspname::text, proname::text, NULL
FROM whole_database, pg_proc p JOIN pg_namespace n ON n.oid = pronamespace {function_details}
WHERE p.oid >= 16384 AND nspname !~ '^pg_temp' AND pronargs - pronargdefaults <= 1 AND NOT ({is_harmless})
    -- record, "any", anyelement, anynonarray, anycompatible and anycompatiblenonarray
    AND proargtypes[0] IN (2249, 2276, 2283, 2776, 5077, 5079)
UNION ALL SELECT place, 'RIUDX', 'write', NULL, NULL, NULL FROM own_functions WHERE body ~ ':commandType [2-5]'
UNION ALL SELECT DISTINCT place, 'IX', 'sequence', NULL, NULL, NULL
FROM relations r JOIN pg_attribute ON attrelid = r.oid WHERE attidentity <> ''
UNION ALL SELECT DISTINCT place, used, CASE WHEN p.oid < 16384 THEN 'built-in call' ELSE 'function' END,
    nspname::text, proname::text, 'R'
FROM calls JOIN pg_proc p ON p.oid = target JOIN pg_namespace n ON n.oid = pronamespace {function_details}
WHERE NOT ({is_harmless}) OR prokind = 'a' AND p.oid >= 16384
    -- An immutable function may keep the result of one that is not.
    OR p.oid < 16384 AND provolatile <> 'i' AND place IN (SELECT place FROM own_functions)
UNION ALL SELECT DISTINCT place, used, 'type', nspname::text, typname::text, 'R'
FROM used_types JOIN pg_type t ON t.oid = target JOIN pg_namespace n ON n.oid = typnamespace
WHERE target >= 16384
UNION ALL SELECT DISTINCT place, used, 'table', nspname::text, relname::text, passes
FROM (
    SELECT place, used, passes, target FROM nodes WHERE field = 'relid'
    -- A foreign key that cascades writes to the other table.
    UNION ALL SELECT place, used, 'UD', tgconstrrelid FROM triggers JOIN pg_proc p ON p.oid = tgfoid
    WHERE tgconstrrelid <> 0 AND proname ~ '^RI_FKey_(cascade|set)'
) x JOIN pg_class c ON c.oid = target JOIN pg_namespace n ON n.oid = relnamespace
WHERE target >= 16384
