ALTER TABLE raw.orders ADD COLUMN IF NOT EXISTS channel text;
UPDATE raw.orders SET channel = 'web' WHERE channel IS NULL;
