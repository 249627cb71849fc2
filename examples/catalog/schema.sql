-- The tables and their sample rows, in SQL that SQLite and PostgreSQL share.

CREATE TABLE IF NOT EXISTS catalog_categories (
    name             TEXT PRIMARY KEY,
    discount_percent INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE IF NOT EXISTS catalog_products (
    id          BIGINT PRIMARY KEY,
    name        TEXT NOT NULL,
    category    TEXT NOT NULL REFERENCES catalog_categories,
    price_cents BIGINT NOT NULL,
    sold        BIGINT NOT NULL
);

INSERT INTO catalog_categories (name) VALUES ('books'), ('games'), ('tools')
ON CONFLICT DO NOTHING;

WITH RECURSIVE ids (id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM ids WHERE id < 1000)
INSERT INTO catalog_products (id, name, category, price_cents, sold)
SELECT id, 'Product ' || id,
       CASE id % 3 WHEN 0 THEN 'books' WHEN 1 THEN 'games' ELSE 'tools' END,
       1000 + id % 50 * 100, 1000000 / id
FROM ids
WHERE true -- without it, SQLite reads ON as part of a join
ON CONFLICT DO NOTHING;
