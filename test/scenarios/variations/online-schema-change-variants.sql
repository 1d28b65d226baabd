-- kind: ddl / shadow tables as the tools really make them
-- expect: A spelled-out shadow and a renamed column need no resync. A new unique key, which drops rows, does, and so does a value that is cut.
-- resyncs: deduplicated briefly_doubled cut
CREATE TABLE accounts (id INT AUTO_INCREMENT PRIMARY KEY, nick VARCHAR(10), KEY (nick));
CREATE TABLE deduplicated (id INT PRIMARY KEY, code INT);
INSERT INTO accounts VALUES (1, 'ash'), (2, 'elm');
INSERT INTO deduplicated VALUES (1, 7), (2, 7), (3, 8);
CREATE TABLE briefly_doubled (id INT PRIMARY KEY, code INT);
INSERT INTO briefly_doubled VALUES (1, 7), (2, 7);
CREATE TABLE cut (id INT PRIMARY KEY, nick VARCHAR(9));
INSERT INTO cut VALUES (1, 'short'), (2, 'very long');
CREATE TABLE abandoned (id INT PRIMARY KEY);
-- @stream
create /* gh-ost */ table _cut_gho like cut;
alter /* gh-ost */ table _cut_gho modify nick varchar(5);
insert ignore into _cut_gho select * from cut;
rename /* gh-ost */ table cut to _cut_del, _cut_gho to cut;
create /* gh-ost */ table _abandoned_gho like abandoned;
DROP TABLE abandoned;
DROP TABLE _abandoned_gho;
CREATE TABLE `__accounts_new` (`id` int NOT NULL AUTO_INCREMENT, `nick` varchar(10) DEFAULT NULL, PRIMARY KEY (`id`),
  KEY `nick` (`nick`)) ENGINE=InnoDB AUTO_INCREMENT=3 DEFAULT CHARSET=utf8mb4;
ALTER TABLE `__accounts_new` CHANGE nick handle VARCHAR(40), ADD since DATE NOT NULL DEFAULT '2020-01-01' FIRST;
CREATE TRIGGER pt_osc_accounts_ins AFTER INSERT ON accounts FOR EACH ROW
  REPLACE INTO `__accounts_new` (id, handle) VALUES (NEW.id, NEW.nick);
INSERT INTO accounts VALUES (3, 'oak');
INSERT LOW_PRIORITY IGNORE INTO `__accounts_new` (id, handle) SELECT id, nick FROM accounts LOCK IN SHARE MODE;
ANALYZE TABLE `__accounts_new`;
RENAME TABLE accounts TO `_accounts_old`, `__accounts_new` TO accounts;
DROP TABLE IF EXISTS `_accounts_old`;
UPDATE accounts SET handle = 'longer than ten' WHERE id = 1;
create /* gh-ost */ table _deduplicated_gho like deduplicated;
alter /* gh-ost */ table _deduplicated_gho add unique key (code);
insert ignore into _deduplicated_gho select * from deduplicated;
rename /* gh-ost */ table deduplicated to _deduplicated_del, _deduplicated_gho to deduplicated;
INSERT INTO deduplicated VALUES (4, 9);
-- No duplicate is left at the swap, and yet row 2 is lost. So a sink's own rows cannot show that none was.
create /* gh-ost */ table _briefly_doubled_gho like briefly_doubled;
alter /* gh-ost */ table _briefly_doubled_gho add unique key (code);
insert ignore into _briefly_doubled_gho select * from briefly_doubled;
UPDATE briefly_doubled SET code = 8 WHERE id = 1;
update /* gh-ost */ _briefly_doubled_gho set code = 8 where id = 1;
rename /* gh-ost */ table briefly_doubled to _briefly_doubled_del, _briefly_doubled_gho to briefly_doubled;
