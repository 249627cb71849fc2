CREATE TABLE products (id INTEGER PRIMARY KEY, name TEXT NOT NULL);

WITH RECURSIVE ids (id) AS (SELECT 0 UNION ALL SELECT id + 1 FROM ids WHERE id + 1 < ?)
INSERT INTO products SELECT id, 'Product ' || id FROM ids;
