create schema raw;
create table raw.orders as
select * from (values (1, 'paid', 1000), (2, 'paid', 250), (3, 'cancelled', 900)) as t (id, status, cents);
