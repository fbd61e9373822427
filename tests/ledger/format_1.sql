-- A ledger as format 1 wrote it. Never regenerate it: later releases must read it as it is.
BEGIN TRANSACTION;
CREATE TABLE rollback_ledger (
	seq INTEGER NOT NULL,
	format INTEGER NOT NULL,
	time TEXT NOT NULL,
	saga_id TEXT NOT NULL,
	action TEXT NOT NULL,
	actor TEXT NOT NULL,
	tool TEXT NOT NULL,
	tenant TEXT NOT NULL,
	resource TEXT NOT NULL,
	arguments TEXT NOT NULL,
	outcome TEXT NOT NULL,
	approver TEXT,
	policy_hash TEXT,
	key_id TEXT,
	previous_hash TEXT NOT NULL,
	hash TEXT NOT NULL,
	PRIMARY KEY (seq)
);
INSERT INTO "rollback_ledger" VALUES(1,1,'2026-12-25T09:16:33.153897+00:00','saga','saga.begun','dana','test','default','\u96ea','{"rows":930}','',NULL,NULL,NULL,'0000000000000000000000000000000000000000000000000000000000000000','a39743579261d6356a6d910d5131ee066337e9172fa51704f79092544eb6cce1');
INSERT INTO "rollback_ledger" VALUES(2,1,'2026-12-25T09:16:33.166459+00:00','','ledger.sealed','dana','python','','','{}','',NULL,NULL,'54218dc0cb8e7b49','a39743579261d6356a6d910d5131ee066337e9172fa51704f79092544eb6cce1','814ce5cf6845425bfdc38f4966140c046450930c440ad375a4bafa5a75eb691f');
INSERT INTO "rollback_ledger" VALUES(3,1,'2026-12-25T09:16:33.170170+00:00','saga','saga.settled','dana','test','default','','{}','committed',NULL,NULL,'54218dc0cb8e7b49','814ce5cf6845425bfdc38f4966140c046450930c440ad375a4bafa5a75eb691f','4efad56c5a0585fb016ba7a85a7ef2f42a3ca5150ae2a47d276abf625a3301e9');
CREATE TABLE rollback_ledger_version (
	version_num VARCHAR(32) NOT NULL,
	CONSTRAINT rollback_ledger_version_pkc PRIMARY KEY (version_num)
);
INSERT INTO "rollback_ledger_version" VALUES('1');
CREATE INDEX rollback_ledger_by_saga ON rollback_ledger (saga_id, seq);
CREATE INDEX rollback_ledger_by_action ON rollback_ledger (action, seq);
CREATE INDEX rollback_ledger_by_resource ON rollback_ledger (substr(resource, 1, 255), seq);
CREATE INDEX rollback_ledger_by_resource_action ON rollback_ledger (substr(resource, 1, 255), action, seq);
COMMIT;
