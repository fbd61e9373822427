UPDATE raw.daily_totals
SET amount = (
    SELECT coalesce(sum(amount), 0)
    FROM raw.orders
    WHERE order_date = CAST(:day AS DATE) AND status <> 'cancelled'
)
WHERE order_date = CAST(:day AS DATE)
