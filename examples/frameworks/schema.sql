SELECT pg_advisory_xact_lock(2); -- instances may start together

CREATE TABLE IF NOT EXISTS tenant_products (
	tenant   text NOT NULL,
	sku      text NOT NULL,
	name     text NOT NULL,
	category text NOT NULL,
	PRIMARY KEY (tenant, sku)
);

INSERT INTO tenant_products VALUES ('acme', 'a1', 'Anvil', 'tools'), ('globex', 'a1', 'Atlas', 'books')
ON CONFLICT DO NOTHING;
