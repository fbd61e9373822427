"""One query for each kind of object in the catalog. Each gives the fields of `Item`, in order, as far as `rest`.

`rest` holds every column of the catalog row that is not accounted for. So an attribute that is not modelled, or that
a later Postgres adds, still shows when an undo fails to restore it.
"""

from __future__ import annotations

from airflow_rollback_provider.backends.postgres.catalog import USERS_TRIGGER
from airflow_rollback_provider.backends.rows.spelling import STORE

SCHEMAS = f"(SELECT oid FROM pg_namespace WHERE nspname !~ '^pg_' AND nspname NOT IN ('information_schema', '{STORE}'))"


def _own(catalog: str, oid: str) -> str:
    """Not part of an extension."""
    return (
        f"NOT EXISTS (SELECT 1 FROM pg_depend e WHERE e.classid = '{catalog}'::regclass AND e.objid = {oid} "
        "AND e.deptype = 'e')"
    )


def _role(role: str, owner: str) -> str:
    return f"CASE {role} WHEN {owner} THEN '' WHEN 0 THEN 'PUBLIC' ELSE {role}::regrole::text END"


def _acl(acl: str, owner: str) -> str:
    """The owner is written as '', so that a change of owner is not also one of grants."""
    entry = f"jsonb_build_array({_role('grantee', owner)}, privilege_type, is_grantable, {_role('grantor', owner)})"
    return f"(SELECT coalesce(jsonb_agg(e ORDER BY e::text), '[]') FROM (SELECT {entry} AS e FROM aclexplode({acl})) x)"


def _owned(owner: str, acl: str, letter: str) -> str:
    default = f"""acldefault(({letter})::"char", {owner})"""
    return (
        f"'owner', {owner}::regrole::text, 'acl', {_acl(f'coalesce({acl}, {default})', owner)}, "
        f"'plain_acl', {_acl(default, owner)}"
    )


def _rest(row: str, known: str) -> str:
    return f"(to_jsonb({row}) - '{{{','.join(known.split())}}}'::text[])"


def _comment(catalog: str, oid: str, number: str = "0") -> str:
    return (
        f"'comment', (SELECT description FROM pg_description WHERE classoid = '{catalog}'::regclass "
        f"AND objoid = {oid} AND objsubid = {number})"
    )


def _collation(collation: str, default: str) -> str:
    return f"CASE WHEN {collation} <> {default} THEN ' COLLATE ' || {collation}::regcollation::text ELSE '' END"


_RELATIONS = (
    f"(SELECT oid FROM pg_class c WHERE relnamespace IN {SCHEMAS} AND relkind IN ('r', 'p', 'v', 'm', 'f') "
    f"AND {_own('pg_class', 'c.oid')})"
)
_CLASS_KNOWN = """oid relname relnamespace reltype relowner relfilenode relpages reltuples relallvisible relallfrozen
    reltoastrelid relhasindex relnatts relchecks relhasrules relhastriggers relhassubclass relrewrite relfrozenxid
    relminmxid relacl reloptions relpartbound relispartition relrowsecurity relforcerowsecurity relreplident
    relpersistence relispopulated"""
_INDEX_PROPS = """'clustered', i.indisclustered, 'replica', i.indisreplident,
    'targets', (SELECT jsonb_object_agg(attnum, attstattarget) FROM pg_attribute WHERE attrelid = x.oid AND attstattarget >= 0),
    'under', (SELECT coalesce((SELECT 'pg_constraint:' || k.oid FROM pg_constraint k WHERE k.conindid = inhparent
                               AND k.contype IN ('p', 'u', 'x')), 'pg_class:' || inhparent)
              FROM pg_inherits WHERE inhrelid = i.indexrelid)"""
_INDEX_REST = """jsonb_build_array(x.reloptions, x.reltablespace, x.relkind = 'I' AND i.indisvalid)"""

ITEMS = [
    f"""SELECT 'pg_namespace:' || oid, 'schema', nspname::text, NULL, NULL, FALSE, '', '', '',
        jsonb_build_object({_owned("nspowner", "nspacl", "'n'")}, {_comment("pg_namespace", "n.oid")}), NULL::jsonb
    FROM pg_namespace n WHERE oid IN {SCHEMAS} AND {_own("pg_namespace", "n.oid")}""",
    f"""SELECT 'pg_extension:' || x.oid, 'extension', extname::text, NULL, NULL, FALSE, '', '',
        format('WITH SCHEMA %s VERSION %L', extnamespace::regnamespace, extversion),
        jsonb_build_object({_comment("pg_extension", "x.oid")}, 'home', 'pg_namespace:' || extnamespace), to_jsonb(extversion)
    FROM pg_extension x""",
    f"""SELECT 'pg_class:' || c.oid,
        CASE relkind WHEN 'v' THEN 'view' WHEN 'm' THEN 'materialized view' WHEN 'f' THEN 'foreign table' ELSE 'table' END,
        relname::text, 'pg_namespace:' || relnamespace, NULL, FALSE,
        coalesce((SELECT md5(ev_action::text) FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '1'), ''), '',
        CASE WHEN relkind IN ('v', 'm') THEN rtrim(pg_get_viewdef(c.oid), ';')
             WHEN relkind = 'p' THEN 'PARTITION BY ' || pg_get_partkeydef(c.oid) ELSE '' END,
        jsonb_build_object({_owned("relowner", "relacl", "'r'")}, {_comment("pg_class", "c.oid")},
            'options', ARRAY(SELECT o FROM (SELECT unnest(c.reloptions) UNION ALL SELECT 'toast.' || unnest(reloptions)
                                            FROM pg_class WHERE oid = c.reltoastrelid) x(o) ORDER BY 1),
            'row_security', relrowsecurity, 'forced_security', relforcerowsecurity, 'replica_identity', relreplident,
            'unlogged', relpersistence = 'u', 'populated', relispopulated, 'bound', pg_get_expr(relpartbound, c.oid),
            'parents', ARRAY(SELECT 'pg_class:' || inhparent FROM pg_inherits WHERE inhrelid = c.oid ORDER BY inhseqno)),
        {_rest("c", _CLASS_KNOWN)} || jsonb_build_object('off', (SELECT count(*) FROM pg_trigger
                                                                WHERE tgrelid = c.oid AND tgisinternal AND tgenabled <> 'O'))
    FROM pg_class c WHERE c.oid IN {_RELATIONS}""",
    f"""SELECT 'pg_class:' || attrelid || ':' || attnum, 'column', attname::text, NULL, 'pg_class:' || attrelid,
        attinhcount > 0, CASE WHEN attgenerated <> '' THEN attgenerated::text || d.oid ELSE '' END,
        concat_ws(',', atttypid, atttypmod, attcollation), format_type(atttypid, atttypmod),
        jsonb_build_object({_comment("pg_class", "attrelid", "attnum")}, 'acl', {_acl("attacl", "relowner")},
            'collation', {_collation("attcollation", "t.typcollation")},
            'base', CASE WHEN t.typtype = 'd' THEN format_type(t.typbasetype, t.typtypmod) END,
            'generated', CASE WHEN attgenerated <> '' THEN format(' GENERATED ALWAYS AS (%s) %s',
                pg_get_expr(adbin, adrelid), CASE attgenerated WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END,
            'not_null', CASE WHEN attnotnull THEN coalesce((SELECT min(conname::text) FROM pg_constraint
                WHERE conrelid = attrelid AND contype = 'n' AND conkey = ARRAY[attnum]), '') END,
            'inherits_not_null', EXISTS (SELECT 1 FROM pg_constraint
                WHERE conrelid = attrelid AND contype = 'n' AND conkey = ARRAY[attnum] AND NOT conislocal),
            'statistics', nullif(attstattarget, -1), 'storage', nullif(attstorage, t.typstorage), 'plain_storage', t.typstorage,
            'compression', nullif(to_jsonb(a) ->> 'attcompression', ''), 'options', coalesce(attoptions, '{{}}')),
        {
        _rest(
            "a",
            '''attrelid attname atttypid attlen attnum attndims attcacheoff atttypmod attbyval attalign atthasdef
            atthasmissing attmissingval attnotnull attidentity attgenerated attcollation attacl attstattarget attstorage
            attcompression attoptions''',
        )
    }
    FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid JOIN pg_type t ON t.oid = atttypid
    LEFT JOIN pg_attrdef d ON adrelid = attrelid AND adnum = attnum
    WHERE attrelid IN {_RELATIONS} AND attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum""",
    f"""SELECT 'pg_attrdef:' || d.oid, 'default', '', NULL, 'pg_class:' || adrelid || ':' || adnum, FALSE, '', '',
        pg_get_expr(adbin, adrelid), '{{}}'::jsonb, NULL::jsonb
    FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum
    WHERE adrelid IN {_RELATIONS} AND attgenerated = ''""",
    f"""SELECT 'pg_class:' || c.oid, 'sequence', relname::text, 'pg_namespace:' || relnamespace, NULL, FALSE,
        CASE WHEN d.deptype = 'i' THEN 'identity' ELSE '' END, '', format_type(seqtypid, NULL),
        jsonb_build_object({_owned("relowner", "relacl", "'s'")}, {_comment("pg_class", "c.oid")},
            'steps', format('START WITH %s INCREMENT BY %s MINVALUE %s MAXVALUE %s CACHE %s %sCYCLE', seqstart, seqincrement,
                            seqmin, seqmax, seqcache, CASE WHEN NOT seqcycle THEN 'NO ' END),
            'type', format_type(seqtypid, NULL), 'unlogged', relpersistence = 'u',
            'owned_by', 'pg_class:' || refobjid || ':' || refobjsubid,
            'identity', CASE WHEN d.deptype = 'i' THEN (SELECT CASE attidentity WHEN 'a' THEN 'ALWAYS' ELSE 'BY DEFAULT' END
                                                        FROM pg_attribute WHERE attrelid = refobjid AND attnum = refobjsubid) END),
        {_rest("c", _CLASS_KNOWN)}
    FROM pg_class c JOIN pg_sequence ON seqrelid = c.oid
    LEFT JOIN pg_depend d ON classid = 'pg_class'::regclass AND objid = c.oid AND refclassid = classid AND deptype IN ('a', 'i')
    WHERE relnamespace IN {SCHEMAS} AND {_own("pg_class", "c.oid")}""",
    f"""SELECT 'pg_class:' || x.oid, 'index', x.relname::text, NULL, 'pg_class:' || indrelid, FALSE,
        concat(x.reloptions), '', pg_get_indexdef(x.oid),
        jsonb_build_object({_comment("pg_class", "x.oid")}, {_INDEX_PROPS}), {_INDEX_REST}
    FROM pg_index i JOIN pg_class x ON x.oid = indexrelid WHERE indrelid IN {_RELATIONS}
    AND NOT EXISTS (SELECT 1 FROM pg_constraint WHERE conindid = x.oid AND contype IN ('p', 'u', 'x'))""",
    f"""SELECT 'pg_constraint:' || k.oid,
        CASE contype WHEN 'f' THEN 'foreign key' WHEN 'c' THEN 'check' ELSE 'key' END, conname::text, NULL,
        CASE WHEN contypid <> 0 THEN 'pg_type:' || contypid ELSE 'pg_class:' || conrelid END,
        contype IN ('c', 'f') AND coninhcount > 0,
        concat(convalidated, condeferrable, condeferred, to_jsonb(k) ->> 'conenforced', x.reloptions), '',
        pg_get_constraintdef(k.oid),
        jsonb_build_object({_comment("pg_constraint", "k.oid")}, {_INDEX_PROPS}, 'index_comment', obj_description(x.oid, 'pg_class')),
        jsonb_build_array(conislocal, {_INDEX_REST})
    FROM pg_constraint k LEFT JOIN pg_index i ON indexrelid = conindid AND contype <> 'f' LEFT JOIN pg_class x ON x.oid = indexrelid
    WHERE contype IN ('c', 'f', 'p', 'u', 'x')
    AND (conrelid IN {_RELATIONS} OR (contypid <> 0 AND connamespace IN {SCHEMAS} AND {_own("pg_type", "contypid")}))
    AND NOT EXISTS (SELECT 1 FROM pg_constraint p WHERE p.oid = k.conparentid AND p.conrelid = k.conrelid)""",
    f"""SELECT 'pg_trigger:' || oid, 'trigger', tgname::text, NULL, 'pg_class:' || tgrelid, tgparentid <> 0,
        md5(concat(tgfoid, tgtype, tgargs, tgattr, tgqual, tgdeferrable, tginitdeferred, tgoldtable, tgnewtable)), '',
        pg_get_triggerdef(oid), jsonb_build_object({_comment("pg_trigger", "g.oid")}, 'enabled', tgenabled), NULL::jsonb
    FROM pg_trigger g WHERE tgrelid IN {_RELATIONS} AND {USERS_TRIGGER}""",
    f"""SELECT 'pg_rewrite:' || oid, 'rule', rulename::text, NULL, 'pg_class:' || ev_class, FALSE,
        md5(concat(ev_type, is_instead, ev_qual, ev_action)), '', rtrim(pg_get_ruledef(oid), ';'),
        jsonb_build_object({_comment("pg_rewrite", "r.oid")}, 'enabled', ev_enabled), NULL::jsonb
    FROM pg_rewrite r WHERE ev_class IN {_RELATIONS} AND ev_type <> '1'""",
    f"""SELECT 'pg_policy:' || oid, 'policy', polname::text, NULL, 'pg_class:' || polrelid, FALSE,
        md5(concat(polroles, polqual, polwithcheck)), '',
        concat('AS ', CASE WHEN polpermissive THEN 'PERMISSIVE' ELSE 'RESTRICTIVE' END, ' FOR ',
            CASE polcmd WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
            ' TO ', (SELECT string_agg({_role("r", "1")}, ', ') FROM unnest(polroles) r),
            ' USING (' || pg_get_expr(polqual, polrelid) || ')', ' WITH CHECK (' || pg_get_expr(polwithcheck, polrelid) || ')'),
        jsonb_build_object({_comment("pg_policy", "p.oid")}), NULL::jsonb
    FROM pg_policy p WHERE polrelid IN {_RELATIONS}""",
    f"""SELECT 'pg_statistic_ext:' || oid, 'statistics', stxname::text, 'pg_namespace:' || stxnamespace, NULL, FALSE, '', '',
        pg_get_statisticsobjdef(oid),
        jsonb_build_object('owner', stxowner::regrole::text, {_comment("pg_statistic_ext", "s.oid")}), to_jsonb(stxstattarget)
    FROM pg_statistic_ext s WHERE stxrelid IN {_RELATIONS}""",
    f"""SELECT 'pg_proc:' || oid, CASE prokind WHEN 'p' THEN 'procedure' WHEN 'a' THEN 'aggregate' ELSE 'function' END,
        proname::text, 'pg_namespace:' || pronamespace, NULL, FALSE, concat(proargnames, pronargdefaults),
        md5({_rest("p", "proname pronamespace proowner proacl")}::text),
        CASE WHEN prokind <> 'a' THEN pg_get_functiondef(oid) ELSE '' END,
        jsonb_build_object({_owned("proowner", "proacl", "'f'")}, {_comment("pg_proc", "p.oid")},
            'arguments', oidvectortypes(proargtypes)), NULL::jsonb
    FROM pg_proc p WHERE pronamespace IN {SCHEMAS} AND {_own("pg_proc", "p.oid")}""",
    f"""SELECT 'pg_type:' || t.oid,
        CASE t.typtype WHEN 'd' THEN 'domain' WHEN 'e' THEN 'enum' WHEN 'c' THEN 'composite type' ELSE 'base type' END,
        t.typname::text, 'pg_namespace:' || t.typnamespace, NULL, FALSE,
        concat((SELECT string_agg(oid::text, ',' ORDER BY enumsortorder) FROM pg_enum WHERE enumtypid = t.oid),
               (SELECT string_agg(concat_ws(',', attname, atttypid, atttypmod, attcollation), ';' ORDER BY attnum)
                FROM pg_attribute WHERE attrelid = t.typrelid AND NOT attisdropped)), '',
        CASE t.typtype WHEN 'd' THEN format_type(t.typbasetype, t.typtypmod) || {_collation("t.typcollation", "b.typcollation")}
            WHEN 'c' THEN '(' || coalesce((SELECT string_agg(quote_ident(attname) || ' ' || format_type(atttypid, atttypmod)
                || {_collation("attcollation", "f.typcollation")}, ', ' ORDER BY attnum) FROM pg_attribute
                JOIN pg_type f ON f.oid = atttypid WHERE attrelid = t.typrelid), '') || ')' ELSE '' END,
        jsonb_build_object({_owned("t.typowner", "t.typacl", "'T'")}, {_comment("pg_type", "t.oid")},
            'labels', ARRAY(SELECT enumlabel FROM pg_enum WHERE enumtypid = t.oid ORDER BY enumsortorder),
            'default', pg_get_expr(t.typdefaultbin, 0), 'required', t.typnotnull,
            'required_as', (SELECT min(conname::text) FROM pg_constraint WHERE contypid = t.oid AND contype = 'n')),
        jsonb_build_array(t.typstorage, ARRAY(SELECT description FROM pg_description
            WHERE classoid = 'pg_class'::regclass AND objoid = t.typrelid ORDER BY objsubid))
    FROM pg_type t LEFT JOIN pg_type b ON b.oid = t.typbasetype LEFT JOIN pg_class c ON c.oid = t.typrelid
    WHERE t.typnamespace IN {SCHEMAS} AND (t.typrelid = 0 OR c.relkind = 'c') AND {_own("pg_type", "t.oid")}
    AND NOT EXISTS (SELECT 1 FROM pg_type e WHERE e.oid = t.typelem AND e.typarray = t.oid)""",
]

# Catalog entries that stand or fall with another: (the entry, what it is part of).
PARTS = """
SELECT classid::regclass || ':' || objid, refclassid::regclass || ':' || refobjid FROM pg_depend
WHERE objid > 16383 AND objsubid = 0 AND (deptype = 'e' OR (deptype = 'i' AND (
    classid IN ('pg_type'::regclass, 'pg_rewrite'::regclass)
    OR (classid = 'pg_class'::regclass AND refclassid IN ('pg_constraint'::regclass, 'pg_type'::regclass)))))
UNION ALL
SELECT 'pg_constraint:' || k.oid, 'pg_constraint:' || p.oid
FROM pg_constraint k JOIN pg_constraint p ON p.oid = k.conparentid AND p.conrelid = k.conrelid
UNION ALL
SELECT 'pg_attrdef:' || d.oid, 'pg_class:' || adrelid || ':' || adnum
FROM pg_attrdef d JOIN pg_attribute ON attrelid = adrelid AND attnum = adnum WHERE attgenerated <> ''"""

DEPENDENCIES = """
SELECT concat(classid::regclass, ':', objid, ':' || nullif(objsubid, 0)),
       concat(refclassid::regclass, ':', refobjid, ':' || nullif(refobjsubid, 0))
FROM pg_depend WHERE objid > 16383 AND deptype IN ('n', 'a', 'i')"""

FILES = f"SELECT 'pg_class:' || oid, relfilenode FROM pg_class WHERE relnamespace IN {SCHEMAS} AND relkind IN ('r', 'm', 'S')"

DEFAULT_GRANTEES = f"SELECT DISTINCT {_role('grantee', '1')} FROM pg_default_acl, aclexplode(defaclacl)"

MODELLED_CATALOGS = """pg_namespace pg_extension pg_class pg_attribute pg_attrdef pg_sequence pg_index pg_constraint pg_trigger
    pg_rewrite pg_policy pg_statistic_ext pg_proc pg_type pg_enum pg_inherits pg_partitioned_table pg_description pg_depend
    pg_shdepend pg_init_privs pg_statistic pg_statistic_ext_data""".split()  # noqa: SIM905

# Rows of the modelled catalogs that no item covers, by what they belong to. Any write gives a row a new xmin.
RESIDUE = f"""
WITH entries(class, oid, home, version) AS (
    SELECT tableoid, oid, relnamespace, xmin FROM pg_class WHERE relkind NOT IN ('t', 'i') AND relpersistence <> 't'
    UNION ALL SELECT c.tableoid, c.oid, relnamespace, a.xmin FROM pg_attribute a JOIN pg_class c ON c.oid = attrelid
        WHERE relkind NOT IN ('t', 'i') AND relpersistence <> 't' AND attnum > 0
    UNION ALL SELECT tableoid, oid, pronamespace, xmin FROM pg_proc
    UNION ALL SELECT tableoid, oid, typnamespace, xmin FROM pg_type
    UNION ALL SELECT tableoid, oid, oid, xmin FROM pg_namespace
    UNION ALL SELECT classoid, objoid, CASE WHEN (objoid < 16384 AND objoid <> 2200 AND classoid <> 'pg_extension'::regclass)
        OR classoid::regclass::text <> ALL ('{{{",".join(MODELLED_CATALOGS)}}}') THEN 11 END, xmin FROM pg_description)
SELECT coalesce('pg_extension:' || refobjid, 'system'), count(*) || ':' || sum(x.version::text::bigint)
FROM entries x LEFT JOIN pg_depend ON classid = class AND objid = x.oid AND deptype = 'e'
WHERE refobjid IS NOT NULL
   OR home IN (SELECT oid FROM pg_namespace WHERE nspname IN ('pg_catalog', 'information_schema', '{STORE}'))
GROUP BY 1"""

# Users' objects of kinds that are not modelled. A DROP EXTENSION ... CASCADE could take one along unseen.
STRANGERS = f"""
SELECT DISTINCT classid::regclass || ':' || objid FROM pg_depend d
WHERE objid > 16383 AND classid::regclass::text <> ALL ('{{{",".join(MODELLED_CATALOGS)},pg_amop,pg_amproc}}')
AND NOT EXISTS (SELECT 1 FROM pg_depend e WHERE e.classid = d.classid AND e.objid = d.objid AND e.deptype IN ('e', 'i'))"""
